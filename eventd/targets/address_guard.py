"""Keep URLs that an API caller chose away from the machine's cloud credentials."""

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


class AddressRefused(OSError):
    def __init__(self) -> None:
        super().__init__(
            errno.EACCES,
            "address refused: it is link-local, a metadata address or in api.deny_networks "
            "(see api.allow_networks)",
        )


class AddressGuard:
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
        if any(ip in network for ip in reached for network in self._allowed):
            return True
        return not any(ip in network for ip in reached for network in _BANNED)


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
