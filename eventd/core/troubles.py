"""What is wrong, in words, each with its remedy. `eventd status` and the console both say these."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from shlex import quote
from typing import Any, Literal, NamedTuple

from eventd.core.units import counted, format_size, shorten

MAX_TROUBLES = 20  # Of one kind. More are grouped, or counted.
MAX_GROUPS = 10
_NAMED = 3

Facts = dict[str, Any]
ShowTime = Callable[[str], str]

_ROOM = "Mend the targets with a backlog, purge dead letters, free the disk, or raise max_storage."
_CATCHES_UP = ", and eventd catches up by itself"
_RETRYING = f"Mend the receiver{_CATCHES_UP}; `eventd target test %s` checks."
_SENDER = "If it came from the real sender, mend the cause, and have the sender deliver it again."
_REMEDIES = {
    "failing": _RETRYING,
    "down": _RETRYING,
    "paused": "Its events wait without ageing. Go on with `eventd target resume %s`.",
    "disabled": "Mend the receiver, and then go on with `eventd target resume %s`.",
    "missing": "Give it a target in the configuration, and then run `eventd reload`.",
}
_WAITING = f"Mend the receiver{_CATCHES_UP}."
_ADVICE = {
    "failing": _WAITING,
    "down": _WAITING,
    "paused": "Its events wait without ageing, until it is resumed.",
    "disabled": "Mend the receiver, and then resume it.",
    "missing": _REMEDIES["missing"],
}
_OPERATIONS = {
    "failing": ("target/test",),
    "down": ("target/test",),
    "paused": ("target/resume",),
    "disabled": ("target/test", "target/resume"),
}
_PIPE_REMEDIES = {
    "failing": "Mend its target. Its messages stay in the queue, and are tried again.",
    "missing": "Create what it lacks, or point it elsewhere.",
    "paused": "Resume its target.",
}


class Trouble(NamedTuple):
    kind: Literal["storage", "cluster", "target", "queue", "pipe", "source"]
    subject: str
    words: str
    remedy: str  # A command in it stands between backticks.
    name: str | None = None  # If it is about one thing of its kind.
    is_urgent: bool = True  # False for what loses nothing by waiting, such as a pause.
    advice: str = ""  # Replaces the remedy where buttons stand for its commands.
    operations: tuple[str, ...] = ()  # The API's, for those buttons.


def troubles(status: Facts, show_time: ShowTime, *, is_brief: bool) -> Iterator[Trouble]:
    """`status` may come from an older daemon, which has fewer keys."""
    storage = status["storage"]
    if storage["state"] != "ok":
        what = "full, so events are refused" if storage["state"] == "full" else "nearly full"
        if storage["disk_free_bytes"] is not None:
            what += f"; the disk has {format_size(storage['disk_free_bytes'])} free"
        yield Trouble("storage", "storage", what, _ROOM)
    for warning in status.get("cluster", {}).get("warnings", ()):
        yield Trouble("cluster", "cluster", warning, "", is_urgent=False)  # It says what to do.
    troubled = {name: x for name, x in status["targets"].items() if _is_troubled(x)}
    if is_brief and len(troubled) > MAX_TROUBLES:
        yield from _grouped(troubled)
    else:
        yield from (_of_target(name, facts, show_time) for name, facts in troubled.items())
    others = _of_pipes(status, show_time), _of_sources(status, show_time), _of_queues(status)
    for found in map(list, others):
        most = MAX_TROUBLES if is_brief else len(found)
        yield from found[:most]
        if rest := found[most:]:
            kind = rest[0].kind
            yield Trouble(kind, f"{kind}s", f"{len(rest):,} more are in trouble", "")


def _is_troubled(facts: Facts) -> bool:
    is_catching_up = facts["catch_up_rate"] and facts["backlog"]
    return bool(facts["state"] != "ok" or facts["dead"] or is_catching_up)


def _of_target(name: str, facts: Facts, show_time: ShowTime) -> Trouble:
    state, error, words = facts["state"], shorten(facts["last_error"] or "failing", 200), []
    if state == "missing":
        words.append(error)
    elif state == "paused":
        words.append(f"paused since {show_time(facts['paused_since'])}")
    elif state == "disabled":
        reason = shorten(facts["disabled_reason"], 200)
        words.append(f"disabled since {show_time(facts['paused_since'])} by {reason}")
    elif state != "ok":
        began = show_time(facts["failing_since"])
        since = show_time(facts.get("last_error_since") or facts["failing_since"])
        words.append(f"{error} since {since}")
        if since != began:
            words.append(f"failing since {began}")
    elif facts["catch_up_rate"] and facts["backlog"]:
        words.append(f"catching up at {facts['catch_up_rate']:g} a second")
    if words:
        words.append(f"{facts['backlog']:,} waiting")
    if facts["next_try"] and state in ("down", "failing"):
        words.append(f"next try {show_time(facts['next_try'])}")
    if facts["dead"]:
        words.append(counted(facts["dead"], "dead letter"))
    return _with_remedy(name, ", ".join(words), state, facts["backlog"], facts["dead"], name)


def _is_urgent(state: str) -> bool:
    return state not in ("ok", "paused")


def _with_remedy(
    subject: str, words: str, state: str, waiting: int, dead: int, name: str | None
) -> Trouble:
    """Of one target, or with no name, of several."""
    remedy = _REMEDIES.get(state, "").replace("%s", "NAME" if name is None else quote(name))
    advice, operations = _ADVICE.get(state, ""), _OPERATIONS.get(state, ()) if name else ()
    if not waiting:  # Dead letters are not sent again by themselves.
        remedy, advice = remedy.replace(_CATCHES_UP, ""), advice.replace(_CATCHES_UP, "")
    if dead:
        remedy += " Read the dead letters with `eventd dlq list`, then redrive or purge them."
        advice += " Read the dead letters, then redrive or purge them."
        operations += ("dlq/list",)
    remedy, advice = remedy.strip(), advice.strip()
    return Trouble("target", subject, words, remedy, name, _is_urgent(state), advice, operations)


def _grouped(troubled: dict[str, Facts]) -> Iterator[Trouble]:
    """One for the targets that share a state and an error, the most numerous first."""
    groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for name, facts in troubled.items():
        state, error = facts["state"], facts["last_error"]
        is_plain = state in ("ok", "paused", "disabled") or not error
        groups[state, state if is_plain else f"{state} ({shorten(error, 200)})"].append(name)
    ranked = sorted(groups.items(), key=lambda group: -len(group[1]))
    shown, rest = ranked[:MAX_GROUPS], ranked[MAX_GROUPS:]
    if rest:
        others = [name for _, names in rest for name in names]
        shown.append((("", counted(len(rest), "other cause")), others))
    for (state, cause), names in shown:
        heading = ", ".join(names[:_NAMED])
        if len(names) > _NAMED:
            heading += f" and {len(names) - _NAMED:,} more"
        waiting = sum([troubled[name]["backlog"] for name in names])
        words = f"{cause}, {waiting:,} waiting"
        if dead := sum([troubled[name]["dead"] for name in names]):
            words += f", {counted(dead, 'dead letter')}"
        yield _with_remedy(heading, words, state, waiting, dead, None if names[1:] else names[0])


def _of_pipes(status: Facts, show_time: ShowTime) -> Iterator[Trouble]:
    for name, facts in status.get("pipes", {}).items():
        state, words = facts["state"], shorten(facts["last_error"] or "", 200)
        if state == "failing":
            words += f"; failing since {show_time(facts['failing_since'])}"
        elif state == "paused":
            words = "its target is paused"
        if remedy := _PIPE_REMEDIES.get(state):
            yield Trouble("pipe", f"pipe {name}", words, remedy, name, _is_urgent(state))


def _of_sources(status: Facts, show_time: ShowTime) -> Iterator[Trouble]:
    for name, facts in status.get("sources", {}).items():
        if facts["state"] != "ok":
            at, good = show_time(facts["last_refusal_at"]), facts["last_accepted_at"]
            since = f"the last accepted at {show_time(good)}" if good else "none accepted"
            words = f"its latest request, at {at}, got {facts['last_refusal']}; "
            words += f"{facts['refused']:,} refused, {since}"
            yield Trouble("source", f"source {name}", words, _SENDER, name)


def _of_queues(status: Facts) -> Iterator[Trouble]:
    for name in status.get("dead_letter_queues", ()):
        if count := status["queues"].get(name, {}).get("visible"):
            words = f"{counted(count, 'message')} that no consumer finished"
            remedy = f"Mend the consumer, and then run `eventd queue redrive {quote(name)}`."
            advice = "Mend the consumer, and then redrive the queue."
            yield Trouble(
                "queue", f"queue {name}", words, remedy, name, is_urgent=False, advice=advice
            )
