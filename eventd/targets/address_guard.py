"""Keep API callers' URLs away from cloud credentials, and customers' off the local network."""

import errno
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_BANNED = tuple(
    ip_network(network)
    for network in (
        "169.254.0.0/16",  # Link-local, where most clouds serve metadata.
        "fe80::/10",
        "100.100.100.200",  # Alibaba Cloud.
        "168.63.129.16",  # Azure.
        "192.0.0.192",  # Oracle Cloud.
        "fd00:c1::a9fe:a9fe",
        "fd00:ec2::/32",  # AWS.
        "fd20:ce::254",  # Google Cloud.
        "fd00:a9fe:a9fe::1",  # Akamai.
        "fd00:42::42",  # Scaleway.
    )
)
# IPv4-mapped, IPv4-compatible and NAT64 addresses end in the IPv4 address that they reach.
_ENDING_IN_IPV4 = tuple(
    map(ip_network, ("::ffff:0:0/96", "::/96", "64:ff9b::/96", "64:ff9b:1::/48"))
)
# Listed here, since `is_global` changes its answers from one Python to the next.
_NOT_PUBLIC = _BANNED + tuple(
    ip_network(network)
    for network in (
        *("0.0.0.0/8", "127.0.0.0/8"),  # This machine.
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"),  # Private, and CGNAT.
        *("192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", "2001::/23"),  # Protocols, as Teredo.
        *("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32", "3fff::/20"),
        "224.0.0.0/3",  # Multicast, reserved and broadcast.
        *("::/3", "4000::/2", "8000::/1"),  # All of IPv6 but global unicast.
    )
)
_STANDING_FOR_IPV4 = tuple(map(ip_network, ("::ffff:0:0/96", "64:ff9b::/96")))
_ISATAP = (b"\0\0\x5e\xfe", b"\2\0\x5e\xfe")  # Within any prefix, an IPv4 address follows.


class AddressRefused(OSError):
    def __init__(self, reason: str) -> None:
        super().__init__(errno.EACCES, f"address refused: {reason}")


class AddressGuard:
    refusal = (
        "it is link-local, a metadata address or in api.deny_networks (see api.allow_networks)"
    )

    def __init__(self, allow_networks: Iterable[str], deny_networks: Iterable[str]) -> None:
        self._allowed = [ip_network(network, strict=False) for network in allow_networks]
        self._denied = [ip_network(network, strict=False) for network in deny_networks]

    def permits(self, address: str) -> bool:
        """A deny rule beats an allow rule. What is not plainly an IP address is refused."""
        try:
            reached = _reached_by(ip_address(address.partition("%")[0]))
        except ValueError:
            return False
        if any(ip in network for ip in reached for network in self._denied):
            return False
        return self._is_open(reached)

    def _is_open(self, reached: list[IPv4Address | IPv6Address]) -> bool:
        if any(ip in network for ip in reached for network in self._allowed):
            return True
        return not any(ip in network for ip in reached for network in _BANNED)


class PublicGuard(AddressGuard):
    """Closed to all that is not on the internet, but for the networks that it is told to allow."""

    refusal = "it is not public, or is in api.deny_networks (see api.endpoint_networks)"

    def _is_open(self, reached: list[IPv4Address | IPv6Address]) -> bool:
        if any(reached[0] in network for network in _STANDING_FOR_IPV4):
            reached = reached[1:]
        elif reached[0].packed[8:12] in _ISATAP:
            inner = IPv4Address(reached[0].packed[-4:])
            return self.permits(str(inner)) and self._are_open(reached)
        return self._are_open(reached)

    def _are_open(self, reached: list[IPv4Address | IPv6Address]) -> bool:
        return all(
            any(ip in network for network in self._allowed)
            or not any(ip in network for network in _NOT_PUBLIC)
            for ip in reached
        )


def _reached_by(ip: IPv4Address | IPv6Address) -> list[IPv4Address | IPv6Address]:
    """By number: in newer Pythons, `is_loopback` and its like look inside a mapped address."""
    if int(ip) == 0:  # Connecting to it reaches this machine.
        return [ip, ip_address("127.0.0.1" if ip.version == 4 else "::1")]
    if isinstance(ip, IPv6Address) and int(ip) != 1:
        if ip.sixtofour:
            return [ip, ip.sixtofour]
        if any(ip in network for network in _ENDING_IN_IPV4):
            return [ip, *_reached_by(IPv4Address(ip.packed[-4:]))]
    return [ip]
