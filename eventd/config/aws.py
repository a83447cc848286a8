"""The `[aws]` table."""

import re

from eventd.config import http
from eventd.config.values import Secret, Settings, checking


class AwsSettings(Settings, frozen=True, kw_only=True):
    """Where targets named by ARN are really called. Unset keys follow botocore."""

    endpoint_url: str | None = None
    region: str | None = None  # By default, the one in the target's ARN.
    profile: str | None = None
    access_key_id: Secret | None = None
    secret_access_key: Secret | None = None
    session_token: Secret | None = None
    assume_roles: bool = False

    def __post_init__(self) -> None:
        if self.endpoint_url is not None:
            with checking("endpoint_url"):
                http.parse_url(self.endpoint_url)
        if self.region is not None and not re.fullmatch(r"[a-z]+(-[a-z0-9]+)*", self.region):
            raise ValueError('region: is not a region; write one like "eu-west-1"')
        if (self.access_key_id is None) != (self.secret_access_key is None):
            raise ValueError("access_key_id and secret_access_key go together")
        if self.access_key_id is None and self.session_token is not None:
            raise ValueError("session_token: needs access_key_id and secret_access_key")
        if self.access_key_id is not None and self.profile is not None:
            raise ValueError("profile: give a profile or keys, not both")
        for name in ("access_key_id", "secret_access_key", "session_token"):
            key = getattr(self, name)
            if key is not None and key.was_read and not re.fullmatch(r"[!-~]+", key.value):
                raise ValueError(f"{name}: must be one word of ASCII text")
