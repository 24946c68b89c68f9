"""The dashboard's three routes: the page, its changes, and commands, which are only ever proposals."""

import socket
import ssl
import threading
from collections.abc import AsyncIterator, Callable, Mapping

import anyio
import msgspec
import uvicorn
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from goalroom.core.refusal import LATER, Refusal, invalid
from goalroom.ops.base.session import Session
from goalroom.ops.coordination.requests import propose_command
from goalroom.ops.views.following import follow, look
from goalroom.web import page
from goalroom.web.access import Access, Guarded

MAX_COMMAND_BYTES = 65_536
RECONNECT_MS = 500


class Dashboard:
    def __init__(self, session: Session, target: Mapping[str, str]) -> None:
        self._session, self._target = session, target

    def index(self, request: Request) -> Response:
        try:
            return HTMLResponse(page.whole(look(self._session, self._target)))
        except Refusal as refusal:
            return HTMLResponse(page.refused(refusal), 503)

    async def events(self, request: Request) -> Response:
        return EventSourceResponse(self._changed_parts())

    async def _changed_parts(self) -> AsyncIterator[dict[str, object]]:
        """Each viewer follows the store in a thread of its own, so with none nothing runs."""
        stop, thread = threading.Event(), anyio.CapacityLimiter(1)
        renderings, sent = map(page.parts, follow(self._session, self._target, stop)), dict[str, str]()
        try:
            while parts := await anyio.to_thread.run_sync(
                lambda: next(renderings, None), abandon_on_cancel=True, limiter=thread
            ):
                changed = {name: str(html) for name, html in parts.items() if sent.get(name) != html}
                sent |= changed
                yield {"data": msgspec.json.encode(changed).decode(), "retry": RECONNECT_MS}
        finally:
            stop.set()

    async def command(self, request: Request) -> Response:
        try:
            arguments = await _arguments(request)
            result = await run_in_threadpool(self._session.call, propose_command.name, arguments)
        except Refusal as refusal:
            return JSONResponse(refusal.as_result(), 400)
        return JSONResponse(result.as_object())


async def _arguments(request: Request) -> dict[str, object]:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_COMMAND_BYTES:
            raise invalid("reason", f"A command takes at most {MAX_COMMAND_BYTES:,} bytes.", "Shorten it.")
    try:
        return msgspec.json.decode(body, type=dict[str, object])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise invalid(
            "command", "A command is a JSON object.", 'Send one like {"command": "pause"}.'
        ) from None


def serve(
    dashboard: Dashboard,
    access: Access,
    address: tuple[str, int],
    tls: tuple[str, str | None] | None,
    announce: Callable[[str], None],
) -> None:
    """Until interrupted. `announce` gets the page's address, without the token, once it can be opened."""
    routes = [
        Route("/", dashboard.index),
        Route("/events", dashboard.events),
        Route("/commands", dashboard.command, methods=["POST"]),
    ]
    config = uvicorn.Config(
        Guarded(Starlette(routes=routes), access),
        access_log=False,  # It would hold the token.
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        headers=list(page.HEADERS.items()),
        ssl_certfile=tls[0] if tls else None,
        ssl_keyfile=tls[1] if tls else None,
    )
    try:
        config.load()
    except ssl.SSLError:
        raise invalid(
            "cert", "That is not a certificate and its key.", "Pass two PEM files that match."
        ) from None
    with _listen(*address) as listener:
        announce(f"{access.scheme}://{access.names[0]}:{listener.getsockname()[1]}/")
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        step = "Choose another --port, or leave it out to get a free one."
        raise Refusal("address_unavailable", f"Cannot listen there: {error.strerror}.", step, LATER) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or a small update waits for an ACK.
    return listener
