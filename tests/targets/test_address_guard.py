"""Only the pure function: none of these addresses is ever dialled."""

import pytest

from eventd.targets.address_guard import AddressGuard

BANNED = [
    "169.254.169.254",
    "169.254.170.2",
    "::ffff:169.254.169.254",
    "::ffff:a9fe:a9fe",
    "::169.254.169.254",
    "64:ff9b::a9fe:a9fe",
    "2002:a9fe:a9fe::",
    "fe80::1%eth0",
    "fd00:ec2::254",
    "fd20:ce::254",
    "100.100.100.200",
    "168.63.129.16",
    "192.0.0.192",
]


@pytest.mark.parametrize("address", [*BANNED, "2852039166", "0251.0376.0251.0376", "name", ""])
def test_metadata_addresses_are_refused_however_spelt(address):
    assert not AddressGuard((), ()).permits(address)


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "10.0.0.5", "203.0.113.9", "fd12::1"])
def test_other_addresses_are_permitted(address):
    assert AddressGuard((), ()).permits(address)


def test_an_allow_rule_opens_only_its_own_network():
    guard = AddressGuard(["169.254.7.1/24"], ())
    assert guard.permits("169.254.7.9")
    assert guard.permits("::ffff:169.254.7.9")
    assert not any(map(guard.permits, BANNED))


@pytest.mark.parametrize(
    "address", ["127.0.0.2", "::ffff:127.0.0.1", "0.0.0.0", "::ffff:0.0.0.0", "::", "::1"]
)
def test_a_deny_rule_beats_an_allow_rule_and_other_spellings(address):
    assert not AddressGuard(["0.0.0.0/0", "::/0"], ["127.0.0.0/8", "::1"]).permits(address)
