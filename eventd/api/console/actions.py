"""What each button does, and the words that then say so."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from eventd.api.console.links import url
from eventd.api.console.pages.letters import rate_in
from eventd.api.console.visit import Visit
from eventd.core.errors import ControlError
from eventd.core.units import counted


class Notice(NamedTuple):
    words: str
    tone: str = "good"
    go_to: str | None = None  # By default, back to the button's page.
    draft: str = ""  # What was typed, so that a mistake does not lose it.


async def pause(visit: Visit) -> Notice:
    done = await visit.call("target/pause", name=visit.get("name"))
    return Notice(f"{done['target']} is paused, with {done['backlog']:,} waiting.")


async def resume(visit: Visit) -> Notice:
    done = await visit.call("target/resume", name=visit.get("name"), rate=rate_in(visit))
    return Notice(f"{done['target']} is resumed, with {done['backlog']:,} waiting.")


async def test(visit: Visit) -> Notice:
    done = await visit.call("target/test", name=visit.get("name"))
    answer = " ".join(str(part) for part in (done["status"], done["answer"]) if part)
    is_good = done["outcome"] == "delivered"
    words = f"The test of {done['target']} {'was delivered' if is_good else 'failed'}"
    words += f" in {done['duration_ms']:,.0f} ms"
    return Notice(f"{words}: {answer}" if answer else f"{words}.", "good" if is_good else "bad")


async def resend(visit: Visit) -> Notice:
    done = await visit.call("resend", id=visit.given.get("id", ""), target=visit.get("target"))
    return Notice(f"It is on its way to {done['target']} again.")


async def publish(visit: Visit) -> Notice:
    (result,) = (await visit.call("publish", [visit.get("event").encode()]))["results"]
    if not hasattr(result, "id"):
        raise ControlError(result.message)
    return Notice("The event is published.", go_to=url("events", result.id))


async def run_schedule(visit: Visit) -> Notice:
    done = await visit.call("schedule/run", group=visit.get("group"), name=visit.get("name"))
    return Notice(
        f"{visit.get('name')} has run, and this is its event.", go_to=url("events", done["id"])
    )


async def redrive_queue(visit: Visit) -> Notice:
    move = await visit.call("queue/redrive", name=visit.get("name"), **visit.pick("to"))
    return Notice(f"Moving {counted(move['total'], 'message')}.")


async def cancel_redrive(visit: Visit) -> Notice:
    move = await visit.call("queue/cancel-redrive", name=visit.get("name"))
    return Notice(f"Stopped after {counted(move['moved'], 'message')}.")


ACTIONS: dict[str, Callable[[Visit], Awaitable[Notice]]] = {
    "pause": pause,
    "resume": resume,
    "test": test,
    "resend": resend,
    "publish": publish,
    "run-schedule": run_schedule,
    "redrive-queue": redrive_queue,
    "cancel-redrive": cancel_redrive,
}
