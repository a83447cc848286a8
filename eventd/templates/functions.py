"""Lambda's resources, as function targets and their triggers. No API can make those."""

import os
import re
import uuid
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from eventd.config.targets import InlineFunctionTarget, TemplateFunctionTarget
from eventd.config.triggers import Trigger
from eventd.config.values import ConfigError, Converter, Duration, Secret
from eventd.core.arn import split_arn
from eventd.core.aws_arn import function_name
from eventd.core.units import shorten
from eventd.templates.document import Map
from eventd.templates.errors import Mistake, Skipped
from eventd.templates.intrinsics import function_in
from eventd.templates.making import Maker, Making
from eventd.templates.values import as_flag, as_map, check_keys, list_in, number_in, text_in

Runtime = Literal["python", "node", "provided"]

_DEFAULT = TemplateFunctionTarget(runtime="provided")
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_RUNTIMES: dict[str, Runtime] = {
    "python": "python",
    "nodejs": "node",
    "provided": "provided",
    "go": "provided",
}
# What tells an SDK where AWS is, or whose account to use. Only the operator may set those.
_LEADS_TO_AN_ACCOUNT = re.compile(
    r"AWS_(ENDPOINT_URL|EC2_METADATA|CONTAINER|CREDENTIAL|BEARER_TOKEN)(_.*)?"
    r"|(AWS|AMAZON)_(ACCESS_KEY(_ID)?|SECRET(_ACCESS)?_KEY|(SESSION|SECURITY)_TOKEN)"
    r"|AWS_((DEFAULT_)?PROFILE|(SHARED_)?(CONFIG|CREDENTIALS)_FILE|WEB_IDENTITY_TOKEN_FILE)"
    r"|AWS_(IGNORE_CONFIGURED_ENDPOINT_URLS|SDK_LOAD_CONFIG)|BOTO_(CONFIG|PATH)"
)
_IN_PYTHON_LAYER = ("python/lib/python3*/site-packages", "python")
_IN_NODE_LAYER = ("nodejs/node[0-9]*/node_modules", "nodejs/node_modules", "node_modules")
_READ = (
    *("Code", "Handler", "Runtime", "PackageType", "Timeout", "MemorySize"),
    *("ReservedConcurrentExecutions", "DeadLetterConfig"),
)
_OF_MAPPING = (
    *("FunctionName", "EventSourceArn", "BatchSize", "MaximumBatchingWindowInSeconds", "Enabled"),
    *("FunctionResponseTypes", "FilterCriteria", "ScalingConfig"),
    *("Tags", "KmsKeyArn", "MetricsConfig", "LoggingConfig", "ProvisionedPollerConfig"),
)


class Functions:
    """Those of every stack, since one stack may give another's a trigger."""

    def __init__(self) -> None:
        self.targets: dict[str, TemplateFunctionTarget] = {}
        self._layers: dict[str, Path] = {}  # By ARN.
        self.makers: dict[str, Maker] = {
            "AWS::Lambda::LayerVersion": self._layer,
            "AWS::Lambda::Function": self._function,
            "AWS::Lambda::Version": self._alias,
            "AWS::Lambda::Alias": self._alias,
            "AWS::Lambda::EventInvokeConfig": self._invoke_config,
            "AWS::Lambda::EventSourceMapping": self._trigger,
        }

    def _function(self, making: Making) -> None:
        given, name = making.properties(*_READ), making.identity.name
        known = (*_READ, "FunctionName", "Environment", "Layers")
        check_keys(making.declared.properties, known, lambda _: None)  # The rest are for AWS.
        if not _NAME.fullmatch(name):
            raise Mistake("FunctionName must be 1 to 64 ASCII letters, digits, '-' or '_'")
        runtime, code = _runtime(given), given.get("Code")
        if name in self.targets or name in making.scratch.catalog.config.targets:
            raise Mistake(f"there is already a function or a target {name}")
        is_inline = isinstance(code, Map) and "ZipFile" in code
        directory = making.source.path.parent if is_inline else _directory(making, given, "Code")
        handler = text_in(given, "Handler", "" if runtime == "provided" else None)
        reserved = number_in(given, "ReservedConcurrentExecutions", _DEFAULT.concurrency, 0, 10**6)
        if not reserved:
            making.warn("a reserved concurrency of 0 is taken as 1; use eventd target pause")
        queue = text_in(given.section("DeadLetterConfig"), "TargetArn", "")
        source = text_in(given["Code"], "ZipFile") if is_inline else ""
        made_up = len(making.scope.made_up)
        variables = _variables(making)
        del making.scope.made_up[made_up:]  # Any text suits a variable, so none excuses a mistake.
        settings: dict[str, Any] = {
            "handler": handler,
            "directory": directory,
            "runtime": runtime,
            "interpreter": _interpreter(making.stack.interpreter, runtime),
            "binary": _binary(given, directory),
            "env": self._with_layers(making, runtime, variables) | making.stack.env,
            "hidden": _secrets_in(making, variables, source),
            "memory_mb": number_in(given, "MemorySize", 128, 128, 32_768),
            "timeout_ms": Duration(1000 * number_in(given, "Timeout", 3, 1, 5_400)),
            "concurrency": max(1, min(reserved, 1024)),
            "max_retries": 2,
            "max_age_ms": Duration(6 * 3_600_000),
            "backoff_first_ms": Duration(60_000),
            "backoff_max_ms": Duration(120_000),
            "dead_letter_arn": _dead_letter_queue(making, queue),
        }
        try:
            if is_inline:
                self.targets[name] = InlineFunctionTarget(source=source, **settings)
            else:
                self.targets[name] = TemplateFunctionTarget(**settings)
        except ValueError as error:
            raise Mistake(str(error)) from None
        making.identity.attributes = {  # As SAM lets a template reach its alias and its version.
            "Alias.AliasArn": making.identity.arn,
            "Version.FunctionArn": making.identity.arn,
            "Version.Version": "1",
        }

    def _layer(self, making: Making) -> None:
        directory = _directory(making, making.properties("Content"), "Content")
        self._layers[making.identity.arn] = directory
        making.identity.attributes = {"LayerVersionArn": making.identity.arn}

    def _with_layers(
        self, making: Making, runtime: Runtime, variables: dict[str, Secret]
    ) -> dict[str, Secret]:
        """A template's own search path names Lambda's /opt, so it must not replace the layers."""
        try:
            arns = [str(arn) for arn in list_in(making.properties("Layers"), "Layers")]
        except Skipped as why:
            making.warn(f"its layers are left out: {why}")
            return variables
        roots: list[Path] = []
        for arn in reversed(arns):  # A later layer's files win.
            if root := self._layers.get(arn):
                roots.append(root)
            else:
                making.warn(f"the layer {arn} is not on this machine; install what it holds")
        if not roots:
            return variables
        variable = "PYTHONPATH" if runtime == "python" else "NODE_PATH"
        paths = [str(path) for root in roots for path in _modules_in(root, runtime)]
        if variable in variables and variables[variable].value:
            paths.append(variables[variable].value)
        found = {variable: paths}
        if runtime == "node":  # Its client looks in these for what is imported from /opt.
            found["EVENTD_LAYERS"] = [str(root) for root in roots]
        return variables | {key: Secret(os.pathsep.join(each)) for key, each in found.items()}

    def _alias(self, making: Making) -> None:
        """There is only one version, so it stands for the function."""
        name, identity = self._named_in(making.properties("FunctionName")), making.identity
        place = f"{making.settings.region}:{making.settings.account}"
        identity.arn = identity.ref = f"arn:aws:lambda:{place}:function:{name}"
        identity.attributes = dict.fromkeys(("AliasArn", "FunctionArn"), identity.arn)
        identity.attributes["Version"] = "1"

    def _invoke_config(self, making: Making) -> None:
        given = making.properties()
        limits = ("MaximumRetryAttempts", "MaximumEventAgeInSeconds")
        check_keys(given, ("FunctionName", "Qualifier", "DestinationConfig", *limits), making.warn)
        name, ends = self._named_in(given), given.section("DestinationConfig")
        if ends.section("OnSuccess"):
            making.warn("nothing is sent to an OnSuccess destination")
        queue = _dead_letter_queue(making, text_in(ends.section("OnFailure"), "Destination", ""))
        if queue:
            making.warn("its OnFailure queue gets the event, and not Lambda's record of the call")
        self.targets[name] = replace(
            self.targets[name],
            max_retries=number_in(given, "MaximumRetryAttempts", 2, 0, 2),
            max_age_ms=Duration(1000 * number_in(given, limits[1], 21_600, 60, 21_600)),
            has_own_retries=any(key in given for key in limits),
            dead_letter_arn=self.targets[name].dead_letter_arn or queue,
        )

    def _trigger(self, making: Making) -> None:
        source = split_arn(text_in(making.properties("EventSourceArn"), "EventSourceArn", ""))
        if source.service != "sqs":
            if not source.service and "SelfManagedEventSource" not in making.declared.properties:
                raise Mistake("its source must be a queue's ARN, as from !GetAtt Queue.Arn")
            raise Skipped(
                f"a trigger's source must be a queue, and this is {source.service or 'Kafka'}"
            )
        given = making.properties()
        check_keys(given, _OF_MAPPING, making.warn)
        name, trigger = self._named_in(given), _read_trigger(given, source.resource)
        function = self.targets[name]
        if any(other.queue == trigger.queue for other in function.triggers):
            raise Mistake(f"the function already has a trigger on the queue {trigger.queue}")
        queue = making.scratch.catalog.queues.get(trigger.queue)
        if queue and queue.visibility_ms < function.timeout_ms:
            making.warn(
                "AWS would refuse it: the queue's visibility is below the function's timeout"
            )
        self.targets[name] = replace(function, triggers=[*function.triggers, trigger])
        identity = making.identity
        identity.ref = str(uuid.uuid5(uuid.NAMESPACE_URL, identity.arn))
        identity.attributes = {"Id": identity.ref, "EventSourceMappingArn": identity.arn}

    def _named_in(self, given: Map) -> str:
        text = text_in(given, "FunctionName")
        if (name := function_name(text) or text.partition(":")[0]) not in self.targets:
            raise Skipped(f"its function, {name}, is not among those loaded")
        return name


def _runtime(given: Map) -> Runtime:
    code = given.get("Code")
    if given.get("PackageType") == "Image" or (isinstance(code, Map) and "ImageUri" in code):
        raise Skipped("eventd runs no container images")
    text = text_in(given, "Runtime")
    family = re.split(r"[^a-z]", text, maxsplit=1)[0]
    if family not in _RUNTIMES:
        raise Skipped(
            f"eventd runs Python, Node and a `bootstrap` program, but not {shorten(text)}"
        )
    return _RUNTIMES[family]


def _directory(making: Making, given: Map, key: str) -> Path:
    code, source = given.get(key), making.source
    if code is None:
        raise Mistake(f"{key} is required")
    path: str | Path | None = making.declared.asset_path
    if isinstance(code, Map):
        path = source.assets.get(text_in(code, "S3Key", ""), path)
    elif not text_in(given, key).startswith("s3://"):
        path = text_in(given, key).replace("\\", "/")  # As a template from Windows may have it.
    if path is None:
        raise Skipped("its code is in S3; give the path of a directory instead")
    if "\0" in str(path):
        raise Mistake(f"{key} cannot hold a NUL character", given.line_of(key))
    directory = Path(os.path.normpath(source.path.parent / path))
    if directory.suffix in (".zip", ".jar") and not os.path.isdir(directory):  # noqa: PTH112
        raise Skipped(
            f"its code is the archive {directory.name}; unpack it, and name the directory"
        )
    return directory.parent if os.path.isfile(directory) else directory  # noqa: PTH113


def _modules_in(layer: Path, runtime: Runtime) -> list[Path]:
    """Where Lambda looks, for any version. Until `sam build` has run, they may be at its top."""
    places = _IN_PYTHON_LAYER if runtime == "python" else _IN_NODE_LAYER
    found = [path for place in places for path in sorted(layer.glob(f"{place}/"), reverse=True)]
    return found or [layer]


def _binary(given: Map, directory: Path) -> str | None:
    is_go = text_in(given, "Runtime").startswith("go")
    has_bootstrap = os.path.exists(directory / "bootstrap")  # noqa: PTH110 - it never raises
    return text_in(given, "Handler") if is_go and not has_bootstrap else None


def _interpreter(program: str | None, runtime: Runtime) -> str | None:
    """A stack has one `interpreter`, and may have functions in both languages."""
    is_node = Path(program or "").name.startswith(("node", "bun", "tsx"))
    return program if runtime == ("node" if is_node else "python") else None


def _variables(making: Making) -> dict[str, Secret]:
    """One whose value only AWS knows is left out, and does not cost the whole function."""
    variables, was_secret, found = making.declared.properties, False, {}
    for key in ("Environment", "Variables"):
        holder = Map(variables.line).take(variables, key)
        if function_in(chosen := making.scope.chosen(variables.get(key))):
            holder, is_secret = making.scope.resolve_marking(holder)
            was_secret |= is_secret
        else:
            holder[key] = chosen
        variables = holder.section(key)
    for name in variables:
        if _LEADS_TO_AN_ACCOUNT.fullmatch(name):
            if name not in making.stack.env:
                making.warn(
                    f"the variable {shorten(name)} is left out, since it could lead to a real "
                    "account; if you mean it, set it in the `env` of [stacks.NAME]"
                )
            continue
        try:
            one, is_secret = making.scope.resolve_marking(Map(variables.line).take(variables, name))
        except Skipped as why:
            if name not in making.stack.env:
                making.warn(f"the variable {shorten(name)} is left out: {why}")
            continue
        if name in one:
            found[str(name)] = Secret(
                text_in(one, name, ""), in_place=not (is_secret or was_secret)
            )
    return found


def _secrets_in(making: Making, variables: dict[str, Secret], source: str) -> tuple[Secret, ...]:
    """With the parts, since a function may print a URL's password without the URL."""
    parts = making.shared.found_in("\0".join([source, *(x.value for x in variables.values())]))
    return (
        *(each for each in variables.values() if not each.in_place),
        *(Secret(part, in_place=False) for part in parts),
        *making.stack.env.values(),
    )


def _dead_letter_queue(making: Making, arn: str) -> str:
    if arn and (split_arn(arn).service != "sqs" or arn.endswith(".fifo")):
        making.warn(f"failures go to eventd's dead letters, since {arn} is not a standard queue")
        return ""
    return arn


def _read_trigger(given: Map, queue: str) -> Trigger:
    size = number_in(given, "BatchSize", 10, 1, 10 if queue.endswith(".fifo") else 10_000)
    window_s = number_in(given, "MaximumBatchingWindowInSeconds", 0, 0, 300)
    if size > 10 and not window_s:
        message = "a BatchSize over 10 needs a MaximumBatchingWindowInSeconds"
        raise Mistake(message, given.line_of("BatchSize"))
    filters = [
        text_in(as_map(each, "each filter", given.line), "Pattern")
        for each in list_in(given.section("FilterCriteria"), "Filters")
    ]
    responses = list_in(given, "FunctionResponseTypes")
    if any(each != "ReportBatchItemFailures" for each in responses):
        message = "FunctionResponseTypes can hold only ReportBatchItemFailures"
        raise Mistake(message, given.line_of("FunctionResponseTypes"))
    table = {
        "queue": queue,
        "batch_size": size,
        "window": f"{window_s}s",
        "report_failures": bool(responses),
        "filters": filters,
        "enabled": as_flag(given.get("Enabled", "true"), "Enabled", given.line_of("Enabled")),
        "concurrency": number_in(given.section("ScalingConfig"), "MaximumConcurrency", 0, 2, 1000)
        or None,
    }
    try:
        return Converter().convert(table, Trigger, "")
    except ConfigError as error:
        raise Mistake(str(error)) from None
