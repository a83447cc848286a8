"""The keys that sign AWS calls, the daemon's own and those of assumed roles. It all blocks."""

import threading
import time
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache

from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import ClientError, NoCredentialsError

from eventd.config.aws import AwsSettings
from eventd.targets.aws_clients import Clients, Connections, Keys, open_session
from eventd.targets.aws_errors import fault_of
from eventd.targets.failures import require_descriptors

MAX_ROLES = 1024  # Beyond these, the one unused for longest is assumed again when it is needed.
RENEW_BEFORE_S = 300
STS_TIMEOUT_MS = 5_000


@dataclass(slots=True)
class _Role:
    lock: threading.Lock = field(default_factory=threading.Lock)
    keys: Keys | None = None
    expires_s: float = 0


class Access:
    """What the targets of one `[aws]` section share. Making one does no I/O."""

    def __init__(self, settings: AwsSettings) -> None:
        self.clients = Clients(settings)
        self._settings = settings
        self._lock = threading.Lock()
        self._credentials: Credentials | None = None
        self.own_keys: Keys | None = None  # The last that were handed out.
        self._role = lru_cache(MAX_ROLES)(lambda _arn: _Role())

    def keys(self, role_arn: str, region: str) -> Keys:
        """The role's, or with no role the daemon's own. Raises whatever their source does."""
        if not role_arn:
            return self._own()
        with self._lock:
            role = self._role(role_arn)
        with role.lock:
            if role.keys is None or time.time() > role.expires_s - RENEW_BEFORE_S:
                role.keys, role.expires_s = self._assume(role_arn, region)
            return role.keys

    def reject(self, role_arn: str, keys: Keys) -> None:
        """Have keys that AWS turned down fetched afresh, unless another thread has seen to it."""
        with self._lock:
            if role_arn:
                if (role := self._role(role_arn)).keys == keys:
                    role.expires_s = 0
            elif self.own_keys == keys:
                self._credentials = None

    def _own(self) -> Keys:
        with self._lock:
            credentials = self._credentials = self._credentials or self._find()
        try:
            frozen = credentials.get_frozen_credentials()  # It renews those that expire.
        except Exception:
            self._credentials = None  # The profile may be mended, and botocore caches failures.
            raise
        if not (frozen.access_key and frozen.secret_key):
            self._credentials = None
            raise NoCredentialsError
        keys = self.own_keys = Keys(frozen.access_key, frozen.secret_key, frozen.token)
        return keys

    def _find(self) -> Credentials:
        settings = self._settings
        if settings.access_key_id and settings.secret_access_key:
            token = settings.session_token.value if settings.session_token else None
            return Credentials(
                settings.access_key_id.value, settings.secret_access_key.value, token
            )
        session = open_session(settings)  # A session reads AWS's files only once.
        timeout_s = STS_TIMEOUT_MS / 1000
        once = Config(
            retries={"total_max_attempts": 1}, connect_timeout=timeout_s, read_timeout=timeout_s
        )
        session.set_default_client_config(once)  # For a profile's own calls to STS.
        try:
            credentials: Credentials | None = session.get_credentials()
        finally:
            require_descriptors()  # Or botocore has passed over a file, and gone on to other keys.
        if credentials is None:
            raise NoCredentialsError
        return credentials

    def _assume(self, role_arn: str, region: str) -> tuple[Keys, float]:
        own = self._own()
        try:
            return self._ask_sts(role_arn, region, own)
        except ClientError as error:
            if not ((fault := fault_of(error)) and fault.rejects_keys):
                raise
            self.reject("", own)
            if (rotated := self._own()) == own:
                raise
        return self._ask_sts(role_arn, region, rotated)

    def _ask_sts(self, role_arn: str, region: str, own: Keys) -> tuple[Keys, float]:
        sts = self.clients.get("sts", region, STS_TIMEOUT_MS, own)
        with closing(Connections()) as connections, connections.in_use():
            given = sts.assume_role(RoleArn=role_arn, RoleSessionName="eventd")["Credentials"]
        keys = Keys(given["AccessKeyId"], given["SecretAccessKey"], given["SessionToken"])
        return keys, given["Expiration"].timestamp()
