"""A sink says how large a payload makes its body, and keeps none once it is sent."""

import gc
import tracemalloc

import pytest

from eventd.core import cloudevents
from eventd.core.envelope import EventReader
from eventd.core.model import DELIVERED
from tests.targets import kinds, support
from tests.targets.support import answer, delivery, send, send_one, until

PAYLOAD_BYTES = 200_000
AWKWARD = [b'{"a": 1}', b'say "hi"\n', b"\x01" * 50, b"\xff" * 50, b""]


@pytest.mark.parametrize("payload", AWKWARD)
async def test_a_batch_filled_by_body_bytes_fits_batch_bytes(serve, sink_for, payload):
    server = await serve()
    sink = sink_for(kinds.http(server.url, batch_size=400, batch_bytes=1000))
    one = delivery(payload=payload)
    count = min(sink.batch_count, sink.batch_bytes // sink.body_bytes(one))
    assert set(await send(sink, [one] * count)) == {DELIVERED}
    assert len(server.requests[0].body) == count * (sink.body_bytes(one) + 1) + 1 <= 1000


@pytest.mark.parametrize("payload", [None, b"7", b"plain text"])
async def test_a_batched_cloudevent_is_made_once_and_fits_its_body_bytes(
    serve, sink_for, monkeypatch, payload
):
    made, as_structured = [], cloudevents.as_structured
    monkeypatch.setattr(
        cloudevents, "as_structured", lambda *given: made.append(as_structured(*given)) or made[-1]
    )
    server = await serve()
    sink = sink_for(kinds.http(server.url, batch_size=2, format="cloudevents"))
    one = delivery(payload=payload)
    line = b'{"source": "s", "detail-type": "t", "resources": ["r"], "detail": {}}'
    one.event = (
        EventReader("123456789012", "us-east-1", lambda: "e-1")
        .read(line, "2027-01-05T09:05:00Z")
        .body
    )
    if payload is None:
        one.payload = one.event
    else:
        sink.finish_payload(one)
    size_bytes = sink.body_bytes(one)
    assert await send_one(sink, one) == DELIVERED
    (sent,) = made
    assert server.requests[0].body == b"[%b]" % sent
    assert len(sent) <= size_bytes if payload is None else len(sent) == size_bytes


async def test_a_file_grows_by_body_bytes(sink_for, tmp_path):
    sink = sink_for(kinds.file(tmp_path / "out"))
    deliveries = [delivery(payload=payload) for payload in AWKWARD]
    await sink.send(deliveries)
    assert (tmp_path / "out").stat().st_size == sum(sink.body_bytes(d) + 1 for d in deliveries)


async def test_a_large_body_arrives_whole_with_its_length(serve, sink_for):
    server = await serve()
    payload = bytes(range(251)) * 5000
    assert await send_one(sink_for(kinds.http(server.url)), delivery(payload=payload)) == DELIVERED
    (request,) = server.requests
    assert request.body == payload
    assert request.headers["Content-Type"] == "application/json"
    assert "Transfer-Encoding" not in request.headers


async def assert_keeps_no_payload(sink, size_bytes=PAYLOAD_BYTES):
    def held():
        # What the test's server has read is its own.
        traces = tracemalloc.take_snapshot().traces
        large = [trace for trace in traces if size_bytes <= trace.size < size_bytes + 5000]
        return [trace for trace in large if "streams.py" not in trace.traceback[0].filename]

    await send_one(sink)  # Libraries load outside the measurement.
    gc.disable()
    tracemalloc.start()
    try:
        await send_one(sink, delivery(payload=b"x" * size_bytes))
        await until(lambda: not held())
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize("kind", kinds.OVER_HTTP)
@pytest.mark.parametrize(
    "respond",
    [
        kinds.WELCOME,
        answer(500),
        b"nonsense\r\n\r\n",
        support.reset,
        support.hang_up,
        support.hang,
        support.trickle(500),
    ],
    ids=["welcome", "500", "nonsense", "reset", "hang_up", "hang", "trickle"],
)
async def test_no_answer_leaves_a_payload_behind(serve, sink_for, kind, respond):
    server = await serve(respond)
    await assert_keeps_no_payload(sink_for(kind(server.url, 300)))


@pytest.mark.parametrize("kind", kinds.OVER_HTTP)
async def test_nor_does_a_refused_connection(sink_for, refusing_url, kind):
    await assert_keeps_no_payload(sink_for(kind(refusing_url)))


async def test_nor_a_refused_certificate(serve, sink_for, tls):
    server = await serve(tls=tls[0])
    await assert_keeps_no_payload(sink_for(kinds.http(server.url)))


async def test_nor_a_body_that_is_never_read(sink_for, silent_url):
    await assert_keeps_no_payload(sink_for(kinds.http(silent_url, 100)), 16_000_000)


@pytest.mark.parametrize("words", [["cat"], ["false"], ["sleep", "60"], ["/no/such/program"]])
async def test_nor_any_command(sink_for, words):
    await assert_keeps_no_payload(sink_for(kinds.command(*words, timeout_ms=300)))


@pytest.mark.parametrize("name", ["out", "missing/out", "/dev/full"])
async def test_nor_any_write(sink_for, tmp_path, name):
    await assert_keeps_no_payload(sink_for(kinds.file(tmp_path / name)))
