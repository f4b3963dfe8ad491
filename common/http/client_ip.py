"""Client IP address resolution behind trusted proxies."""

from collections.abc import Mapping
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any

from django.conf import settings


def get_client_ip(meta: Mapping[str, Any]) -> str:
    """Return the nearest hop that is not a trusted proxy, or "" if there is no address.

    X-Forwarded-For is read from the right, because the client controls the entries on the left.
    """
    remote_address = meta.get("REMOTE_ADDR") or ""
    if "HTTP_X_FORWARDED_FOR" not in meta:
        return _normalize_address(remote_address)
    trusted_networks = _parse_networks(*settings.NIGHTDESK_TRUSTED_PROXIES)
    client_address = _parse_address(remote_address)
    hops = meta["HTTP_X_FORWARDED_FOR"].split(",")
    while client_address and any(client_address in network for network in trusted_networks) and hops:
        if (previous_hop := _parse_address(hops.pop())) is None:
            break
        client_address = previous_hop
    return str(client_address or "")


@lru_cache(maxsize=1024)
def _normalize_address(text: str) -> str:
    return str(_parse_address(text) or "")


@lru_cache(maxsize=1)
def _parse_networks(*cidrs: str) -> list[IPv4Network | IPv6Network]:
    return [ip_network(text) for text in cidrs]


@lru_cache(maxsize=1024)
def _parse_address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text.strip().partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
