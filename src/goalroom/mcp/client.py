"""A small blocking MCP client over stdio, for scripted agents. It spares each one the SDK's import."""

import itertools
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any, Self

import msgspec

Json = dict[str, Any]

HANDSHAKE = "2025-11-25"
ENVELOPE = "2026-07-28"
"""The protocol that Claude Code and Codex choose. Each request says again who is calling."""


class Client:
    def __init__(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stderr: Any = None,
        name: str = "scripted",
        protocol: str = HANDSHAKE,
    ) -> None:
        """The server starts now and the handshake waits for the first request, so servers start together."""
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(argv, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=stderr)
        self.notifications: list[Json] = []
        self._about = {"name": name, "version": "0"}
        self._protocol = protocol
        self._ids = itertools.count(1)
        self._early: dict[Any, Json] = {}
        self._is_connected = False

    def connect(self) -> Self:
        if not self._is_connected:
            self._is_connected = True
            if self._protocol == ENVELOPE:
                self.request("server/discover", {})
            else:
                hello = {"protocolVersion": self._protocol, "capabilities": {}, "clientInfo": self._about}
                self.request("initialize", hello)
                self.notify("notifications/initialized", {})
        return self

    def call(self, tool: str, /, **arguments: Any) -> Json:
        """The tool's result object, which for a refusal has the status `error`."""
        result: Json = self.request("tools/call", {"name": tool, "arguments": arguments})["structuredContent"]
        return result

    def request(self, method: str, params: Json) -> Json:
        reply = self.receive(self.send(method, params))
        if "error" in reply:
            raise ConnectionError(f"{method} failed: {reply['error']}")
        result: Json = reply["result"]
        return result

    def send(self, method: str, params: Json) -> int:
        self.connect()
        number = next(self._ids)
        if self._protocol == ENVELOPE:
            said = {"protocolVersion": ENVELOPE, "clientCapabilities": {}, "clientInfo": self._about}
            envelope = {f"io.modelcontextprotocol/{key}": value for key, value in said.items()}
            params = params | {"_meta": envelope | params.get("_meta", {})}
        self.write(msgspec.json.encode({"jsonrpc": "2.0", "id": number, "method": method, "params": params}))
        return number

    def notify(self, method: str, params: Json) -> None:
        self.write(msgspec.json.encode({"jsonrpc": "2.0", "method": method, "params": params}))

    def write(self, line: bytes) -> None:
        assert self.process.stdin
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def receive(self, number: int | None) -> Json:
        assert self.process.stdout
        while number not in self._early:
            if not (line := self.process.stdout.readline()):
                raise ConnectionError(f"The server exited with {self.process.wait()}.")
            message = self._decode(line)
            if "method" in message:
                self.notifications.append(message)
            else:
                self._early[message["id"]] = message
        return self._early.pop(number)

    def _decode(self, line: bytes) -> Json:
        return msgspec.json.decode(line, type=Json)

    def close(self) -> None:
        """Hang up as a host does, and wait for the server to end."""
        try:
            self.process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.communicate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
