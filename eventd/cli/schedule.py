"""`eventd schedule`: the group, and the commands on schedules that exist."""

from typing import Annotated, Any

import orjson
import typer

from eventd.cli import display
from eventd.cli.options import (
    DryRun,
    Json,
    Socket,
    WrongCall,
    Yes,
    control,
    daemon_clock,
    read_moment,
    text_option,
)
from eventd.cli.output import confirm, counted, emit_lines, is_interactive, report, warn
from eventd.cli.schedule_next import next_times
from eventd.cli.schedule_save import Group, Name, add, import_schedules
from eventd.client.control import ControlClient
from eventd.core.resources import DEFAULT_GROUP

OnlyGroup = Annotated[str | None, text_option("--group", "NAME", "Only this group.")]
Prefix = Annotated[str | None, text_option("--prefix", "TEXT", "Only names that start so.")]
DueBefore = Annotated[
    str | None, text_option("--due-before", "TIME", "Only those due by then, or within this long.")
]

app = typer.Typer()
commands = typer.Typer(
    no_args_is_help=True,
    help="Manage cron, rate and one-time schedules.\n\n"
    "Examples:\n$ eventd schedule next 'cron(0 9 ? * MON-FRI *)'\n"
    "$ eventd schedule add ping 'rate(5 minutes)' --target export",
)
app.add_typer(commands, name="schedule")
commands.command("next")(next_times)
commands.command("add")(add)
commands.command("import")(import_schedules)


@commands.command("list")
def list_schedules(
    group: OnlyGroup = None,
    prefix: Prefix = None,
    due_before: DueBefore = None,
    count: Annotated[bool, typer.Option("--count", help="Print only how many.")] = False,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """List schedules by name, or with --due-before, by due time.

    Events held by put --at or --in are in the group eventd.delayed.

    Examples:
    $ eventd schedule list --group reminders --due-before 1h
    $ eventd schedule list --prefix user-17. --count
    """
    daemon = control(socket)
    filters = _filters(daemon, group, prefix, due_before)
    if count:
        answer = daemon.call("schedule/count", **filters)
        report(as_json, answer, str(answer["count"]))
    elif as_json:
        emit_lines(daemon.lines("schedule/list", **filters))
    else:
        rows = (
            (x["group"], x["name"], x["next"] or x["state"], _timing(x))
            for x in daemon.stream("schedule/list", **filters)
        )
        display.show_listing(("GROUP", "NAME", "NEXT", "EXPRESSION"), rows, "No schedules.")


@commands.command()
def show(
    name: Name, group: Group = DEFAULT_GROUP, as_json: Json = False, socket: Socket = None
) -> None:
    """Show one schedule in full.

    Examples:
    $ eventd schedule show close --group billing
    """
    (line,) = control(socket).lines("schedule/show", name=name, group=group)
    if as_json:
        emit_lines([line])
        return
    fields = orjson.loads(line)
    del fields["event"]
    fields["targets"] = ", ".join(fields["targets"]) or None
    fields["owner"] = "the configuration" if fields["owner"] == "file" else "commands and the API"
    fields["when finished"] = "deleted" if fields.pop("delete_after_completion") else "kept"
    for key in fields.keys() & {"routes", "aws"}:
        fields[key] = orjson.dumps(fields[key]).decode()
    display.show_fields(fields)
    display.show_json(display.raw_fields(line)["event"])


@commands.command()
def run(
    name: Name, group: Group = DEFAULT_GROUP, as_json: Json = False, socket: Socket = None
) -> None:
    """Fire a schedule now, and print the event's id. Its timing is unchanged.

    Examples:
    $ eventd schedule run close
    """
    answer = control(socket).call("schedule/run", name=name, group=group)
    report(as_json, answer, answer["id"])


@commands.command()
def delete(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="One schedule.")] = None,
    group: OnlyGroup = None,
    prefix: Prefix = None,
    due_before: DueBefore = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Delete one schedule, or all that the filters match.

    Examples:
    $ eventd schedule delete ping
    $ eventd schedule delete --group reminders --prefix user-17. --dry-run
    """
    daemon = control(socket)
    if "" in (name, group, prefix):  # An unset shell variable must not mean "all".
        raise WrongCall("a name, group or prefix cannot be empty")
    if name is not None:
        if prefix or due_before:
            raise WrongCall("give a name, or --prefix and --due-before, not both")
        group = group or DEFAULT_GROUP
        totals = daemon.call("schedule/delete", name=name, group=group, dry_run=dry_run)
    elif group or prefix or due_before:
        filters = _filters(daemon, group, prefix, due_before)
        if is_interactive() and not (yes or dry_run):
            if count := daemon.call("schedule/count", **filters)["count"]:
                confirm(f"Delete {counted(count, 'schedule')}?")
        totals = _delete_matching(daemon, filters, dry_run)
    else:
        raise WrongCall("give a name, --group, --prefix or --due-before")
    if totals["from_file"] and not as_json:
        warn(f"Kept {counted(totals['from_file'], 'schedule')} that the configuration defines.")
    words = f"{'Would delete' if dry_run else 'Deleted'} {counted(totals['deleted'], 'schedule')}."
    report(as_json, totals | {"dry_run": dry_run}, words)


def _filters(
    daemon: ControlClient, group: str | None, prefix: str | None, due_before: str | None
) -> dict[str, Any]:
    due = read_moment("--due-before", due_before, daemon_clock(daemon), ahead=True)
    return {"group": group, "prefix": prefix or None, "due_before": due}


def _delete_matching(daemon: ControlClient, filters: dict[str, Any], dry: bool) -> dict[str, int]:
    totals = {"deleted": 0, "from_file": 0}
    with display.progress("Counting" if dry else "Deleting", None) as update:
        for page in daemon.steps("schedule/delete-matching", dry_run=dry, limit=2_000, **filters):
            totals = {key: total + page[key] for key, total in totals.items()}
            update(totals["deleted"], f"{totals['deleted']:,}")
    return totals


def _timing(schedule: dict[str, Any]) -> str:
    zone = "" if schedule["timezone"] == "UTC" else f" {schedule['timezone']}"
    return f"{schedule['expression'] or '-'}{zone}"
