"""Choose the sink for a target's settings."""

from pathlib import Path

from eventd.config.targets import (
    AwsTarget,
    DestinationTarget,
    ExecTarget,
    FileTarget,
    FunctionTarget,
    HttpTarget,
    Target,
)
from eventd.runtime.clock import Clock
from eventd.targets.aws import AwsSink
from eventd.targets.destination import DestinationSink
from eventd.targets.exec import ExecSink
from eventd.targets.file import FileSink
from eventd.targets.functions.host import FunctionHost
from eventd.targets.functions.sink import FunctionSink
from eventd.targets.http import HttpSink
from eventd.targets.sink import Sink


def open_sink(
    name: str,
    target: Target,
    state_dir: Path,
    in_cluster: bool = False,
    functions: FunctionHost | None = None,
    clock: Clock | None = None,
) -> Sink:
    """Does no I/O. `state_dir` is the daemon's data directory."""
    match target:
        case HttpTarget():
            return HttpSink(name, target, clock)
        case ExecTarget():
            return ExecSink(name, target)
        case FunctionTarget() if functions is not None:
            return FunctionSink(name, target, functions)
        case FileTarget():
            return FileSink(name, target, state_dir, is_shared=in_cluster)
        case DestinationTarget():
            return DestinationSink(name, target)
        case AwsTarget():
            return AwsSink(name, target)
    raise TypeError(f"a {type(target).__name__} has no sink")
