"""Who may see the page: where it may listen, and what every request has to show."""

import hmac
import re
import secrets
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from goalroom.core import network
from goalroom.core.refusal import NEVER, Refusal, invalid
from goalroom.web import page

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_TOKEN = r"[A-Za-z0-9._~-]{16,256}"


class Access(NamedTuple):
    scheme: str
    names: tuple[str, ...]
    """What a browser may call this server. The link has the first."""
    token: str


def new_token() -> str:
    return secrets.token_urlsafe(24)


def read_token(path: str) -> str:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        token = file.read(4096).strip()
    if not re.fullmatch(_TOKEN, token):
        message = "A token is 16 to 256 letters, digits, dots, dashes, tildes and underscores."
        raise invalid("token", message, "Make one with `openssl rand -hex 24`.")
    return token


def access_for(host: str, name: str | None, token: str, *, has_tls: bool) -> Access:
    hint = "Pass --cert and --key, or stay on loopback and forward the port with ssh."
    network.check_policy("--host", host, authenticated=True, verified_tls=has_tls, tls_hint=hint)
    own = (name or host).lower()
    names = (f"[{own}]" if ":" in own else own, *(_LOOPBACK_NAMES if network.is_loopback(host) else ()))
    return Access("https" if has_tls else "http", names, token)


def refusal_of(request: Request, access: Access) -> tuple[int, Refusal] | None:
    host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
    step = "Open the whole link that `goalroom dashboard` printed."
    # The port is free to differ, as it does through a tunnel. A rebound DNS name is what this stops.
    if re.sub(r":\d+\Z", "", host) not in access.names:
        return 403, Refusal("wrong_host", "The dashboard does not go by that name.", step, NEVER)
    if origin not in (None, f"{access.scheme}://{host}"):
        return 403, Refusal("wrong_origin", "Another site cannot use the dashboard.", step, NEVER)
    given = request.query_params.get("token") or request.headers.get("authorization", "").removeprefix(
        "Bearer "
    )
    if not hmac.compare_digest(given.encode(), access.token.encode()):
        return 401, Refusal("token_required", "This page needs its token.", step, NEVER)
    return None


class Guarded:
    """Stands before every route. There is no cookie: a browser would show it to any port of the host."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if refused := refusal_of(Request(scope), self._access):
            app = Response(page.refused(refused[1]), refused[0], media_type="text/html")
        await app(scope, receive, send)
