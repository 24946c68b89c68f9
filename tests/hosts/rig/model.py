"""A model API on loopback that holds each request open until the test answers it."""

import html
import json
import queue
import re
import threading
import uuid
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10


class Use(NamedTuple):
    """A tool call by the model. A string as `arguments` makes it a free-form call."""

    tool: str
    arguments: dict | str
    namespace: str | None = None


class Request:
    def __init__(self, body):
        self.body = body
        self.items = body.get("messages") or body["input"]
        self.answers = queue.Queue()

    @property
    def news(self):
        """All that the host added since the model last spoke."""
        spoken = [n for n, item in enumerate(self.items) if _from_model(item)]
        return html.unescape("\n".join(_texts(self.items[spoken[-1] + 1 :] if spoken else self.items)))

    @property
    def prompts(self):
        """What the user or a parent agent said, without tool results."""
        said = [i for i in self.items if i.get("role") == "user" or i.get("type") == "agent_message"]
        parts = [p for i in said for p in (i["content"] if isinstance(i["content"], list) else [i])]
        return "\n".join(_texts([part for part in parts if part.get("type") != "tool_result"]))


class Model(ThreadingHTTPServer):
    """Sorts requests by agent. The last match of `marker` in a request's prompts names the agent."""

    def __init__(self, marker=r"<<([\w-]+)>>"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.marker = marker
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.waiting = defaultdict(queue.Queue)
        self.received = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def answer(self, body, headers):
        request = Request(body)
        names = re.findall(self.marker, request.prompts)
        if not names or _is_housekeeping(request, headers):
            return "A summary."
        self.received.append(request)
        self.waiting[names[-1]].put(request)
        return request.answers.get()

    def close(self):
        for request in self.received:
            request.answers.put("The test is over.")
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        stream = STREAMS.get(self.path.partition("?")[0].rpartition("/")[2])
        if not stream:
            return self.send_error(404)
        answer = self.server.answer(body, self.headers)
        with suppress(ConnectionError):  # An interrupted host hangs up.
            if isinstance(answer, int):
                return self.send_error(answer)
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            for kind, fields in stream(answer, uuid.uuid4().hex, body["model"]):
                self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())
        return None

    def log_message(self, *_):
        pass


def _messages_stream(answer, serial, model):
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 0}
    head = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": model, "content": []}
    yield "message_start", {"message": {**head, "usage": usage}}
    if isinstance(answer, Use):
        empty = {"type": "tool_use", "id": f"toolu_{serial}", "name": answer.tool, "input": {}}
        filling = {"type": "input_json_delta", "partial_json": json.dumps(answer.arguments)}
    else:
        empty, filling = {"type": "text", "text": ""}, {"type": "text_delta", "text": answer}
    yield "content_block_start", {"index": 0, "content_block": empty}
    yield "content_block_delta", {"index": 0, "delta": filling}
    yield "content_block_stop", {"index": 0}
    ending = {"stop_reason": "tool_use" if isinstance(answer, Use) else "end_turn"}
    yield "message_delta", {"delta": ending, "usage": {"output_tokens": OUTPUT_TOKENS}}
    yield "message_stop", {}


def _responses_stream(answer, serial, _model):
    if isinstance(answer, Use):
        item = {"call_id": f"call_{serial}", "name": answer.tool, "namespace": answer.namespace}
        if isinstance(answer.arguments, str):
            item |= {"type": "custom_tool_call", "input": answer.arguments}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(answer.arguments)}
    else:
        content = [{"type": "output_text", "text": answer}]
        item = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": content}
    yield "response.output_item.done", {"item": item}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
    yield "response.completed", {"response": {"id": f"resp_{serial}", "usage": usage}}


STREAMS = {"messages": _messages_stream, "responses": _responses_stream}


def _is_housekeeping(request, headers):
    """Hosts also ask for titles, summaries and suggestions, which are no turn of any agent."""
    if "messages" in request.body:
        asks = ("SUGGESTION MODE", "detailed summary of the conversation")
        return not request.body.get("tools") or any(ask in request.news for ask in asks)
    return bool(re.search("thread_title|compaction", headers.get("x-codex-turn-metadata", "")))


def _from_model(item):
    return item.get("role") == "assistant" or item.get("type") in ("function_call", "custom_tool_call")


def _texts(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for part in value:
            yield from _texts(part)
    elif isinstance(value, dict):
        for key in ("text", "content", "output", "encrypted_content"):
            yield from _texts(value.get(key))
