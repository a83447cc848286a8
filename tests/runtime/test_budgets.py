from functools import partial

import pytest

from eventd.runtime.budgets import Account, Budget, Claim, Descriptors


def accounts(budget, names):
    """An account for each name, and the list of those woken."""
    woken = []
    return woken, *(Account(budget, partial(woken.append, name)) for name in names)


@pytest.mark.parametrize(
    ("is_first", "is_healthy", "limit"),
    [(False, False, 50), (False, True, 75), (True, False, 85), (True, True, 100)],
)
def test_a_better_claim_reaches_more_of_the_budget(is_first, is_healthy, limit):
    _, account = accounts(Budget(100), "a")
    while account.admit(Claim.of(is_first=is_first, is_healthy=is_healthy)):
        account.charge(1)
    assert account.held == limit


def test_first_claims_are_served_in_the_order_they_were_refused():
    woken, hog, a, b = accounts(budget := Budget(100), "hab")
    hog.charge(100)
    assert [a.admit(Claim.FIRST), b.admit(Claim.FIRST)] == [False, False]
    hog.give_back(50)
    assert woken == ["a"]
    assert [b.admit(Claim.FIRST), a.admit(Claim.FIRST)] == [False, True]
    assert woken == ["a", "b"]
    assert b.admit(Claim.FIRST)
    assert not budget.is_contended


def test_whoever_stops_asking_gives_up_its_place():
    woken, hog, a, b = accounts(Budget(100), "hab")
    hog.charge(100)
    a.admit(Claim.FIRST)
    b.admit(Claim.FIRST)
    hog.close()
    a.end_turn(has_spare=False)
    assert woken == ["a"]
    a.end_turn(has_spare=False)
    assert woken == ["a", "b"]


def test_a_refusal_asks_a_few_holders_for_what_they_can_spare():
    woken, asker, *holders = accounts(Budget(100), "xabcdef")
    for holder in holders:
        holder.charge(10)
        holder.end_turn(has_spare=True)
    holders[0].end_turn(has_spare=False)
    assert not asker.admit(Claim.MORE)
    assert woken == list("bcde")
    assert [holder.is_wanted_back for holder in holders] == [False, *[True] * 4, False]


@pytest.mark.parametrize("limit", [64, 1024, 65_536])
@pytest.mark.parametrize("senders_first", [True, False])
def test_neither_senders_nor_targets_can_take_every_descriptor(limit, senders_first):
    _, target = accounts(descriptors := Descriptors(limit, http_ports=1), "t")
    senders = sum(iter(descriptors.take_for_sender, False)) if senders_first else 0
    while target.admit(Claim.FIRST_WHEN_HEALTHY):
        target.charge(1)
    senders += sum(iter(descriptors.take_for_sender, False))
    assert min(senders, target.held) > 0
    assert senders + target.held < limit


def test_a_sender_that_leaves_wakes_a_waiting_target():
    woken, target = accounts(descriptors := Descriptors(1024), "t")
    sum(iter(descriptors.take_for_sender, False))
    target.charge(descriptors.total)
    assert not target.admit(Claim.FIRST_WHEN_HEALTHY)
    descriptors.give_back_from_sender()
    assert woken == ["t"]


def test_an_account_admitted_on_a_better_claim_leaves_its_old_line():
    _, hog, a, b = accounts(Budget(100), "hab")
    hog.charge(90)
    assert [a.admit(Claim.FIRST), a.admit(Claim.FIRST_WHEN_HEALTHY)] == [False, True]
    hog.give_back(90)
    assert b.admit(Claim.FIRST)
