"""The `eventd` command. A command's module loads only when it is called, so each starts quickly."""

import io
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from eventd.cli.options import Socket, Url, WrongCall
from eventd.cli.output import Failure, warn

# For each heading of the help, its commands and the modules that hold them.
_COMMANDS = {
    "Run": {"run": "service", "check": "service", "reload": "service", "init": "init"},
    "Publish": {"put": "put", "schedule": "schedule", "replay": "replay"},
    "Look": {"status": "status", "search": "search", "deliveries": "search"}
    | {name: name for name in ("tail", "trace", "explain", "graph", "console")},
    "Operate": {"dlq": "dlq", "resend": "trace"}
    | {name: name for name in ("target", "endpoint", "queue", "backup", "migrate")},
    "Test": {"wait": "waiting", "clock": "waiting"},
}
_ONLY_LOCAL = ("run", "backup")


class _LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return [name for modules in _COMMANDS.values() for name in modules]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        known = cmd_name in self.list_commands(ctx)
        for heading, modules in _COMMANDS.items():
            for name, module in modules.items():
                # A mistyped name loads them all, for the nearest to be suggested.
                if name not in self.commands and (name == cmd_name or not known):
                    group = typer.main.get_group(import_module(f"{__name__}.{module}").app)
                    command: Any = group.commands[name]
                    command.rich_help_panel = heading
                    if name not in _ONLY_LOCAL:
                        _add_url(command)
                    _leave_flags_bare(command, ctx)
                    self.commands[name] = command
        return self.commands.get(cmd_name)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _leave_flags_bare(self, ctx)
        super().format_help(ctx, formatter)


def _takes_url(url: Url = None) -> None:
    """Typer makes an option only from a function's parameter."""


def _add_url(command: Any) -> None:
    """Whatever takes `--socket` takes `--url`, which `options.address` finds."""
    if any(parameter.name == "socket" for parameter in command.params):
        lender = typer.Typer(add_completion=False)
        lender.command()(_takes_url)
        (url,) = typer.main.get_command(lender).params
        url.expose_value = False
        command.params.append(url)
    for inner in getattr(command, "commands", {}).values():
        _add_url(inner)


def _leave_flags_bare(command: Any, context: Any) -> None:
    """Typer's help would put `<bool>` after each, as if it took a value."""
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for inner in getattr(command, "commands", {}).values():
        _leave_flags_bare(inner, context)


app = typer.Typer(
    cls=_LazyGroup,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"eventd {version('eventd')}")
        raise typer.Exit


@app.callback()
def _root(
    socket: Socket = None,
    url: Url = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Amazon EventBridge as one self-hosted daemon that never loses an event.

    Examples:
    $ eventd init && eventd run --config eventd.toml
    $ eventd put --source shop --detail-type 'Order Placed'
    $ eventd status
    """
    if socket is not None and url is not None:
        raise WrongCall("give --socket or --url, not both")
    if socket is not None:
        os.environ["EVENTD_SOCKET"] = str(socket)
        os.environ.pop("EVENTD_URL", None)


def main() -> None:
    sys.setrecursionlimit(4000)  # Decoders recurse, and events may nest 1,000 deep.
    _fill_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = 0
    try:
        status = _run()
        sys.stdout.flush()
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            place = "" if error.filename is None else f"{error.filename}: "
            warn(f"eventd: {place}{error.strerror or error}")
            status = 1
        try:
            sys.stdout.flush()
        except OSError:  # Python would try once more on its way out, and print the failure.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        status = 130
    sys.exit(status)


def _fill_closed_streams() -> None:
    """If the launcher closed one, the next file opened would get its number, and our output."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # Opening takes the lowest free number: this stream's.
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode, encoding="utf-8"))


def _run() -> int:
    try:
        return int(app(prog_name="eventd", standalone_mode=False) or 0)
    except SystemExit as stop:
        # Typer and Rich exit with 1 when the reader leaves, as `head` does. That is no failure.
        if isinstance(stop.__context__, BrokenPipeError):
            raise stop.__context__ from None
        raise
    except typer.TyperException as error:
        if message := error.format_message():  # Empty when the help was shown instead.
            warn(f"eventd: {message}")
            if context := getattr(error, "ctx", None):
                warn(f"Try '{context.command_path} --help'.")
        return error.exit_code
    except typer.Abort:
        warn("eventd: nothing was changed")
        return 1
    except _explained() as error:
        warn(f"eventd: {error}")
        return 1


def _explained() -> tuple[type[Exception], ...]:
    """Errors whose message says it all. They are imported only once something has gone wrong."""
    from eventd.client.control import CommandFailed
    from eventd.client.events import DaemonUnavailable
    from eventd.config.values import ConfigError

    return Failure, CommandFailed, ConfigError, DaemonUnavailable
