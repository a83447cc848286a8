import pytest

from eventd.config.aws import AwsSettings
from eventd.config.targets import ExecTarget, HttpTarget
from eventd.config.values import ConfigError, Converter

URL = {"url": "http://127.0.0.1/"}


@pytest.mark.parametrize(
    ("kind", "table", "key"),
    [
        (HttpTarget, {"url": "example.com/hush"}, "url"),
        (HttpTarget, {"url": "ftp://example.com/hush"}, "url"),
        (HttpTarget, {"url": "http://example.com:hush/"}, "url"),
        (HttpTarget, {"url": "http://a..b/hush"}, "url"),
        (HttpTarget, {"url": "http://[hush/"}, "url"),
        (HttpTarget, {"url": "http://example.com/hush\n"}, "url"),
        (HttpTarget, {"url": ""}, "url"),
        (HttpTarget, URL | {"headers": {"X-Key: hush": ""}}, "headers"),
        (HttpTarget, URL | {"headers": {"X-Key": "hush\r\n"}}, "headers.X-Key"),
        (HttpTarget, URL | {"headers": {"X-Key": "$.hush["}}, "headers.X-Key"),
        (HttpTarget, URL | {"headers": {"A": "1", "a": "2"}}, "headers.a"),
        (HttpTarget, URL | {"headers": {"Content-Length": "1"}}, "headers.Content-Length"),
        (HttpTarget, URL | {"headers": {"A": "$.id"}, "batch_size": 2}, "headers.A"),
        (HttpTarget, URL | {"signing_secret": "whsec_hush"}, "signing_secret"),
        (HttpTarget, URL | {"signing_secret": "hush-é" * 8}, "signing_secret"),
        (HttpTarget, URL | {"signing_secret": ""}, "signing_secret"),
        (HttpTarget, URL | {"ca_file": "no-such-file"}, "ca_file"),
        (HttpTarget, URL | {"ca_file": __file__}, "ca_file"),
        (HttpTarget, URL | {"batch_bytes": "1GiB"}, "batch_bytes"),
        (ExecTarget, {"command": [""]}, "command"),
        (ExecTarget, {"command": ["a", "hush\0"]}, "command"),
        (ExecTarget, {"command": ["a"], "env": {"A=hush": ""}}, "env"),
        (ExecTarget, {"command": ["a"], "env": {"A": "hush\0"}}, "env.A"),
        (AwsSettings, {"endpoint_url": "127.0.0.1:4566"}, "endpoint_url"),
        (AwsSettings, {"region": "EU West"}, "region"),
        (AwsSettings, {"access_key_id": "hush"}, "access_key_id"),
        (AwsSettings, {"access_key_id": "hush\n", "secret_access_key": "a"}, "access_key_id"),
    ],
)
def test_a_bad_setting_is_refused_by_name_and_never_quoted(kind, table, key):
    with pytest.raises(ConfigError) as caught:
        Converter().convert(table, kind, "t")
    assert str(caught.value).startswith((f"t: {key}", f"t.{key}"))
    assert "hush" not in str(caught.value)


def test_secrets_that_were_not_read_are_not_checked():
    unread = {"env": "NOT_SET"}
    table = {"url": unread, "signing_secret": unread, "headers": {"A": unread}}
    assert Converter(read_secrets=False).convert(table, HttpTarget, "t").url.value == ""
