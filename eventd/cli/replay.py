"""`eventd replay`."""

import time
from typing import Annotated, Any

import typer

from eventd.cli import display
from eventd.cli.options import (
    Json,
    OnlyBus,
    Pattern,
    Rate,
    Socket,
    WrongCall,
    control,
    daemon_clock,
    read_moment,
    text_option,
)
from eventd.cli.output import Failure, counted, emit_lines, report, warn
from eventd.client.control import CommandFailed, ControlClient

POLL_S = 0.1

Name = Annotated[str, typer.Argument(metavar="NAME", help="The replay's name.")]

app = typer.Typer()
group = typer.Typer(subcommand_metavar="COMMAND")
app.add_typer(group, name="replay")


@group.callback(invoke_without_command=True)
def replay(
    context: typer.Context,
    since: Annotated[
        str | None, text_option("--since", "TIME", "From this time, or this long ago.")
    ] = None,
    until: Annotated[str | None, text_option("--until", "TIME", "To this time, or now.")] = None,
    target: Annotated[str | None, text_option("--target", "NAME", "Only to this target.")] = None,
    pattern: Pattern = None,
    bus: OnlyBus = None,
    rate: Rate = None,
    name: Annotated[str | None, text_option("--name", "NAME", "The events' replay-name.")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return once it has begun.")] = False,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Send history again through today's rules.

    The daemon does the work, and takes it up again after a restart.

    Examples:
    $ eventd replay --since 2h --target export --rate 100
    $ eventd replay --since 2027-01-05T09:00Z --pattern '{"source": ["shop"]}'
    $ eventd replay list
    """
    if command := context.invoked_subcommand:
        if any((since, until, target, pattern, bus, rate, name, detach, as_json, socket)):
            raise WrongCall(f"options go after `{command}`")
        return
    if since is None:
        raise WrongCall("say how far back to go, as in --since 2h")
    daemon = control(socket)
    begun = daemon.call(
        "replay/start",
        since=read_moment("--since", since, daemon_clock(daemon)),
        until=read_moment("--until", until, daemon_clock(daemon)),
        target=target,
        pattern=pattern,
        bus=bus,
        rate=rate,
        name=name,
    )
    _report(begun, as_json) if detach else _follow(daemon, begun, as_json)


@group.command("list")
def list_replays(as_json: Json = False, socket: Socket = None) -> None:
    """List running and past replays.

    Examples:
    $ eventd replay list
    """
    daemon = control(socket)
    if as_json:
        emit_lines(daemon.lines("replay/list"))
        return
    rows = (
        (x["name"], x["state"], f"{x['scanned']:,}/{x['total']:,}", x["sent"], x["target"] or "-")
        for x in daemon.stream("replay/list")
    )
    display.show_listing(("NAME", "STATE", "READ", "SENT", "TARGET"), rows, "No replays.")


@group.command()
def follow(name: Name, as_json: Json = False, socket: Socket = None) -> None:
    """Watch a replay until it ends.

    Examples:
    $ eventd replay follow catch-up
    """
    daemon = control(socket)
    _follow(daemon, daemon.call("replay/show", name=name), as_json)


@group.command()
def cancel(name: Name, as_json: Json = False, socket: Socket = None) -> None:
    """Stop a replay. What it has sent is still delivered.

    Examples:
    $ eventd replay cancel catch-up
    """
    _report(control(socket).call("replay/cancel", name=name), as_json)


def _follow(daemon: ControlClient, latest: dict[str, Any], as_json: bool) -> None:
    name = latest["name"]
    try:
        with display.progress("Replaying", latest["total"]) as update:
            while latest["state"] == "running":
                update(latest["scanned"], f"{latest['sent']:,} sent")
                time.sleep(POLL_S)
                latest = daemon.call("replay/show", name=name)
    except KeyboardInterrupt:
        warn(f"The replay goes on. To stop it: eventd replay cancel {name}")
        raise
    except CommandFailed as error:
        raise Failure(f"{error}; the replay {name} goes on whenever the daemon runs") from None
    _report(latest, as_json)
    if latest["state"] != "completed":
        raise typer.Exit(1)


def _report(latest: dict[str, Any], as_json: bool) -> None:
    words = (
        f"Replay {latest['name']} is {latest['state']}: "
        f"read {latest['scanned']:,} of {counted(latest['total'], 'event')}, "
        f"sent {latest['sent']:,}"
    )
    report(as_json, latest, f"{words}; {latest['note']}." if latest["note"] else f"{words}.")
