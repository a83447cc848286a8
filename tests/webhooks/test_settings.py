"""What the `[sources.NAME]` tables refuse, and what they warn of."""

import tomllib

import pytest

from eventd.config.load import read_config
from eventd.config.values import ConfigError, Converter
from eventd.core.webhooks.verifying import NotVerified
from tests.webhooks.senders import LISTEN, github, source


def read(text, **options):
    return read_config(tomllib.loads(text), Converter(**options))


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('[sources.a]\nsecret = "x"', "sources.a.verify: is required"),
        ('[sources.a]\nverify = "github"', "sources.a.secret: is required"),
        (source("a", "gitub"), "did you mean 'github'?"),
        (source("a", "github", secret=" "), "sources.a.secret: is empty"),
        (source("a", "bearer", previous_secret=""), "sources.a.previous_secret: is empty"),
        (source("a", "standard-webhooks", secret="whsec_"), "secret: must be whsec_ and then"),
        (source("a", "standard-webhooks", secret="not base64"), "secret: must be whsec_ and then"),
        (source("a", "basic", secret="user:"), '"USER:PASSWORD"'),
        (source("a", secret="x"), "would not check it"),
        (source("a", "stripe", header="X"), "header: is only for verify = 'hmac' or 'bearer'"),
        (source("a", "hmac", signed="{time}"), "signed: write it as"),
        (source("a", "hmac", time_header="T", signed="{body}"), "signed: write it as"),
        (source("a", "hmac", time_header="T", signed="{0}{time}{body}"), "signed: write it as"),
        (source("a", "hmac", header="a b"), "is not a header's name"),
        (source("eventd"), "the name is reserved"),
        (source('"aws.s3"'), "the name is reserved"),
        (source('"a/b"'), "is not a name"),
        (source("a", bus="ci"), "sources.a.bus: there is no bus 'ci'"),
        (source("a", split="alerts"), "split: the path 'alerts' does not start with $"),
        (source("a", dedup_key="id"), "would make every request a repeat"),
        (source("a", detail_type="element:$.a"), "there are no elements without split"),
        (source("a", format="cloudevents", split="$"), "split: CloudEvents bring their own"),
        (source("a", max_body="2MiB"), "daemon.max_event_size, which is 1,048,576 bytes"),
        (source("a", keep_headers=["Authorization"]), "may hold a credential"),
        (source("a", keep_headers=["cookie"]), "may hold a credential"),
        (source("a", "bearer", header="X-Pin", keep_headers=["x-pin"]), "may hold a credential"),
        (source("a", "bearer", header="Ce-Pin", format="cloudevents"), "a credential never is"),
        (source("a", detail_type="header:X-Gitlab-Token"), "may hold a credential"),
        ('[daemon]\nwebhooks = "4012"', "webhooks: '4012' is not HOST:PORT"),
        ('[daemon]\nwebhooks_tls_key = "key.pem"', "go together"),
    ],
    ids=lambda value: "",
)
def test_a_bad_source_is_refused_with_its_key(table, words):
    with pytest.raises(ConfigError) as caught:
        read(table)
    assert words in str(caught.value)


def test_what_is_open_to_strangers_is_warned_of():
    sources = source("a") + source("b", "bearer", secret="short") + source("c", "github")
    assert read(LISTEN + sources).warnings(0) == []
    assert "need a listener" in read(sources).warnings(0)[0]
    assert read(LISTEN.replace("127.0.0.1", "0.0.0.0") + sources).warnings(0) == [
        "sources.a: anyone who can reach 0.0.0.0:0 can publish",
        "sources.b: its secret is sent as it is, so it needs TLS",
        "sources.b: a secret of under 16 characters can be guessed",
    ]


def test_a_secret_that_was_not_read_verifies_nothing():
    table = '[sources.a]\nverify = "github"\nsecret = { env = "UNSET" }'
    with pytest.raises(NotVerified):
        read(table, read_secrets=False).sources["a"].verifier.read(github(b"", secret="").get)
