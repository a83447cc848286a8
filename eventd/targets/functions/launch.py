"""What a function's workers are started with: their command, directory and environment."""

import os
import secrets
import sys
from dataclasses import dataclass
from pathlib import Path

from eventd.config.daemon import DaemonSettings
from eventd.config.targets import FunctionTarget, InlineFunctionTarget, TemplateFunctionTarget
from eventd.core.queue_urls import at_endpoint
from eventd.targets.processes import inherited_environment
from eventd.targets.redaction import Redactor, secret_values

CLIENTS = Path(__file__).with_name("clients")
NO_ENDPOINT = "http://127.0.0.1:1"  # Nothing listens there. With none, an SDK would call AWS.
_EXECUTION_ENVS = {
    "python": f"AWS_Lambda_python3.{sys.version_info.minor}",
    "node": "AWS_Lambda_nodejs",
    "provided": "AWS_Lambda_provided",
}


@dataclass(frozen=True, repr=False)
class WorkersKey:
    """What workers sign with. It is made at each start, and only this process knows it."""

    id: str
    secret: str

    @classmethod
    def new(cls) -> "WorkersKey":
        return cls(f"EVENTD{secrets.token_hex(7).upper()}", secrets.token_urlsafe(30))


class Launch:
    def __init__(
        self,
        name: str,
        target: FunctionTarget,
        daemon: DaemonSettings,
        endpoint: str,
        key: WorkersKey,
    ) -> None:
        self.name = name
        self.arn = f"arn:aws:lambda:{daemon.region}:{daemon.account}:function:{name}"
        self.timeout_ms = int(target.timeout_ms)
        self.directory = Path(os.path.abspath(target.directory or "."))  # noqa: PTH100 - no I/O
        self.source = target.source if isinstance(target, InlineFunctionTarget) else None
        self.handler = target.handler
        self.needs_port = target.runtime == "provided"
        self.redactor = Redactor([*secret_values(target.secrets), key.secret])
        self.command = [target.program]
        if not self.needs_port:
            self.command.append(
                str(CLIENTS / ("node.cjs" if target.runtime == "node" else "python.py"))
            )
        given = {
            variable: at_endpoint(secret.value, daemon.region, daemon.account, endpoint)
            if isinstance(target, TemplateFunctionTarget)
            else secret.value
            for variable, secret in target.env.items()
        }
        aws = _aws_variables(daemon.region, endpoint, key)
        if "AWS_ACCESS_KEY_ID" in given:  # AWS would refuse real keys beside this token.
            del aws["AWS_SESSION_TOKEN"]
        merged = inherited_environment() | self._lambda_variables(target) | aws | given
        self.environment = {
            variable: value for variable, value in merged.items() if value or variable not in aws
        } | {
            "_HANDLER": target.handler,
            "LAMBDA_TASK_ROOT": str(self.directory),
            "EVENTD_TARGET": name,
        }

    def _lambda_variables(self, target: FunctionTarget) -> dict[str, str]:
        return {
            "LAMBDA_RUNTIME_DIR": str(self.directory if self.needs_port else CLIENTS),
            "AWS_EXECUTION_ENV": _EXECUTION_ENVS[target.runtime],
            "AWS_LAMBDA_FUNCTION_NAME": self.name,
            "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(target.memory_mb),
            "AWS_LAMBDA_LOG_GROUP_NAME": f"/aws/lambda/{self.name}",
            "AWS_LAMBDA_LOG_STREAM_NAME": "[$LATEST]eventd",
            "AWS_LAMBDA_INITIALIZATION_TYPE": "on-demand",
            "AWS_XRAY_CONTEXT_MISSING": "IGNORE_ERROR",
            "TZ": ":UTC",
            # Python's cache goes by whole seconds, so it could hide an edit from a reload.
            "PYTHONDONTWRITEBYTECODE": "1",
        }


def _aws_variables(region: str, endpoint: str, key: WorkersKey) -> dict[str, str]:
    """Every place where an SDK looks for an account leads to the daemon, or nowhere."""
    return {
        "AWS_REGION": region,
        "AWS_DEFAULT_REGION": region,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": key.id,
        "AWS_SECRET_ACCESS_KEY": key.secret,
        "AWS_SESSION_TOKEN": "eventd",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
