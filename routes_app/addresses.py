"""Which network addresses a route may reach."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_PRIVATE_SUFFIXES = (".internal", ".local", ".localhost")
# IPv6 ranges whose last 32 bits are the IPv4 address that is reached in the end.
_WRAPPERS = tuple(map(ip_network, ["::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96", "::/96"]))
_LOCAL_NAT64 = ip_network("64:ff9b:1::/48")
# Python's `is_global` passes these in some of the versions that Relay runs on.
_ALSO_PRIVATE = (ip_network("192.0.0.0/24"), ip_network("fec0::/10"), _LOCAL_NAT64)
# Clouds' metadata services that lie outside the link-local ranges.
_METADATA = {
    ip_address("fd00:ec2::254"),  # AWS
    ip_address("fd20:ce::254"),  # Google
    ip_address("168.63.129.16"),  # Azure
    ip_address("100.100.100.200"),  # Alibaba
    ip_address("192.0.0.192"),  # Oracle
}


def refusal(address: str, *, allow_private: bool) -> str | None:
    """Why `address` may not be dialled, or None if it may."""
    ip = _unwrapped(ip_address(address))
    if ip.is_link_local or ip in _METADATA:
        return "The destination is a link-local or metadata address, which no route may reach."
    if ip.is_multicast:
        return "The destination is a multicast address, which no route may reach."
    if not allow_private and _is_private(ip):
        return "The destination is a private address. Set the route's allow_private_network."
    return None


def is_plainly_private(host: str) -> bool:
    """Whether whoever wrote this host name must have meant a private network."""
    if ip := literal_address(host):
        return _is_private(_unwrapped(ip))
    host = host.rstrip(".")
    return "." not in host or host.endswith(_PRIVATE_SUFFIXES)


def literal_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _is_private(ip: IPv4Address | IPv6Address) -> bool:
    return not ip.is_global or any(ip in network for network in _ALSO_PRIVATE)


def _unwrapped(ip: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    if isinstance(ip, IPv4Address) or ip.is_loopback:
        return ip
    ip = IPv6Address(int(ip))  # drops a zone, which would defeat comparisons
    if any(ip in network for network in _WRAPPERS):
        return IPv4Address(int(ip) & 0xFFFFFFFF)
    if ip in _LOCAL_NAT64 and (wrapped := IPv4Address(int(ip) & 0xFFFFFFFF)).is_link_local:
        return wrapped
    return ip.sixtofour or (ip.teredo[1] if ip.teredo else ip)
