"""Handing one client's requests to the SDK's server, each in the protocol that it is written in.

`Server.run` does this too. But it passes every message through a queue and, under the protocol of 2026,
builds and tears down a connection around every request, which together take a tenth of a write's time.
"""

from collections.abc import Mapping
from typing import Any

from mcp.server.connection import Connection, NotifyOnlyOutbound
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.runner import ServerRunner
from mcp.shared.dispatcher import DispatchContext
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import InboundLadderRejection, InboundModernRoute, classify_inbound_request
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp_types import PROTOCOL_VERSION_META_KEY

from goalroom.mcp.stdio import Wire

Params = Mapping[str, Any] | None


class Router:
    def __init__(self, server: Server[Any], wire: Wire) -> None:
        server.middleware.clear()  # Tracing would cost every call, and could export a body.
        self._server = server
        # A client may send its next request without waiting for the handshake's answer.
        self._dispatcher = JSONRPCDispatcher[Any](wire, wire, inline_methods=frozenset({"initialize"}))
        self._handshaken = self._runner(Connection.for_loop(self._dispatcher))
        self._latest: tuple[InboundModernRoute, ServerRunner] | None = None

    async def run(self) -> None:
        """Until the wire closes. The dispatcher itself acts on a cancellation, in either protocol."""
        await self._dispatcher.run(self._answer, self._handshaken.on_notify)

    async def _answer(self, context: DispatchContext[Any], method: str, params: Params) -> dict[str, Any]:
        match params:
            case {"_meta": dict(meta)} if PROTOCOL_VERSION_META_KEY in meta and method != "initialize":
                return await self._enveloped(params).on_request(context, method, params)
        return await self._handshaken.on_request(context, method, params)

    def _enveloped(self, params: Params) -> ServerRunner:
        """Every envelope is checked, but one that says what the last one did shares its runner."""
        said = classify_inbound_request({"params": params})
        if isinstance(said, InboundLadderRejection):
            raise MCPError(said.code, said.message, said.data)
        if not self._latest or self._latest[0] != said:
            outbound = NotifyOnlyOutbound(self._dispatcher)
            connection = Connection.from_envelope(
                said.protocol_version, said.client_info, said.client_capabilities, outbound=outbound
            )
            self._latest = said, self._runner(connection)
        return self._latest[1]

    def _runner(self, connection: Connection) -> ServerRunner:
        options = self._server.create_initialization_options(NotificationOptions(tools_changed=True))
        return ServerRunner(self._server, connection, {}, init_options=options)
