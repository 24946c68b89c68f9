"""The terms on which Goalroom uses a service over the network. No refusal here quotes a URL."""

from ipaddress import ip_address

from goalroom.core.refusal import LATER, Refusal


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_policy(setting: str, host: str, *, authenticated: bool, verified_tls: bool, tls_hint: str) -> None:
    if not authenticated:
        raise Refusal(
            "network_auth_required",
            f"The service in {setting} would be used without authentication.",
            f"Have the server require a password or token, and put it in {setting}.",
        )
    if not verified_tls and not is_loopback(host):
        raise Refusal(
            "network_tls_required",
            f"{setting} names a host other than loopback, which needs verified TLS.",
            tls_hint,
        )


def service_lost(setting: str, cause: str) -> Refusal:
    return Refusal(
        "service_unavailable",
        f"The service in {setting} {cause}.",
        "Check it with `goalroom doctor`, then call again.",
        LATER,
    )
