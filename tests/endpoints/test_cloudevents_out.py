import pytest
from cloudevents.core.bindings.http import HTTPMessage, from_http_event

from eventd.config.targets import HttpTarget
from eventd.config.values import ConfigError, Converter
from tests.endpoints.support import is_signed
from tests.support.daemon import event, routed_to


@pytest.mark.parametrize("mode", ["cloudevents", "cloudevents-binary"])
def test_the_cloudevents_library_reads_what_is_sent_and_signed(daemon, webhook, name, mode):
    secret = daemon.add(name, webhook, format=mode)
    (event_id,) = daemon.put(event({"total": 5}, name, resources=["order/é 1"]))
    daemon.wait()

    (request,) = webhook.requests
    read = from_http_event(HTTPMessage(dict(request.headers), request.body))
    assert (read.get_id(), read.get_source(), read.get_type()) == (event_id, name, "Test")
    assert (read.get_subject(), read.get_data()) == ("order/é 1", {"total": 5})
    assert is_signed(request, secret)


def test_a_batch_is_an_array_and_a_transform_makes_the_data(start, webhook):
    config = routed_to(hook=webhook.target(format="cloudevents", batch_size=10))
    daemon = start(config.replace("['hook']", '[{ name = "hook", input_path = "$.detail.n" }]'))
    ids = daemon.emit("shop", 3)
    assert webhook.requests[0].headers["Content-Type"] == "application/cloudevents-batch+json"
    sent = [(each["id"], each["data"]) for batch in webhook.delivered() for each in batch]
    assert sent == list(zip(ids, range(3), strict=True))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"format": "cloudevents-binary", "batch_size": 2}, "binary mode has no batches"),
        ({"format": "cloudevents", "headers": {"Content-Type": "text/plain"}}, "format decides"),
    ],
)
def test_keys_that_contradict_the_format_are_refused(keys, words):
    with pytest.raises(ConfigError, match=words):
        Converter().convert({"url": "http://127.0.0.1/"} | keys, HttpTarget, "targets.hook")
