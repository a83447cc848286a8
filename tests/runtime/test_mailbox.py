import asyncio

import pytest

from eventd.runtime.idle import IdleTracker
from eventd.runtime.mailbox import Mailbox


async def settle():
    for _ in range(5):
        await asyncio.sleep(0)


@pytest.fixture
def idle():
    return IdleTracker()


@pytest.fixture
async def mailbox(idle):
    return Mailbox(1, idle)


async def test_a_full_mailbox_drops_offers_but_takes_replies(mailbox):
    assert [mailbox.offer("a"), mailbox.offer("b")] == [True, False]
    mailbox.reply("c")
    assert await mailbox.receive() == ["a", "c"]


async def test_senders_wait_their_turn_and_a_cancelled_one_sends_nothing(mailbox):
    senders = [asyncio.create_task(mailbox.send(number)) for number in range(4)]
    await settle()
    senders[1].cancel()
    assert [await mailbox.receive() for _ in range(3)] == [[0], [2], [3]]


async def test_merging_keeps_the_latest_of_each_key(mailbox):
    for message, key in [(1, None), (2, None), ("a", "x"), ("b", "y"), ("c", "x")]:
        mailbox.merge(message, key)
    assert len(mailbox) == 3
    assert await mailbox.receive() == [2, "c", "b"]


async def test_an_unwanted_hint_waits_for_the_next_message(mailbox):
    receiving = asyncio.create_task(mailbox.receive(wants_hints=False))
    await settle()
    mailbox.hint("hint")
    await settle()
    assert not receiving.done()
    mailbox.reply(1)
    assert await receiving == [1, "hint"]


async def test_an_answer_can_be_given_after_the_asker_is_cancelled(mailbox):
    patient, hasty = (asyncio.create_task(mailbox.ask(lambda answer: answer)) for _ in range(2))
    (first,), (second,) = await mailbox.receive(), await mailbox.receive()
    hasty.cancel()
    await settle()
    assert not second.cancelled()
    first.set_result(7)
    assert await patient == 7


async def test_a_call_that_fails_comes_back_as_a_message(mailbox):
    async def fail():
        raise OSError("disk")

    mailbox.call(fail(), lambda ended: str(ended.exception()))
    assert await mailbox.receive() == ["disk"]
    assert not mailbox.has_calls


async def test_closing_cancels_calls_without_a_message(mailbox):
    mailbox.call(work := asyncio.Future(), lambda ended: "ended")
    mailbox.close()
    await settle()
    assert (work.cancelled(), len(mailbox)) == (True, 0)


@pytest.mark.parametrize("reason", [None, "busy", "call", "woken"])
async def test_the_owner_is_idle_only_while_it_waits_with_nothing_under_way(idle, mailbox, reason):
    if reason == "call":
        mailbox.call(asyncio.Future(), str)
    receiving = asyncio.create_task(mailbox.receive(busy=reason == "busy"))
    await settle()
    if reason == "woken":
        mailbox.reply(1)
    waiting = asyncio.create_task(idle.wait())
    await settle()
    assert waiting.done() == (reason is None)
    receiving.cancel()
    mailbox.close()
    await waiting
