"""A model server on loopback that makes scripted tool calls, in the streaming formats of three APIs."""

import itertools
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict | str
    """A string is the input of a free-form tool."""
    namespace: str | None = None


class ScriptedModel(ThreadingHTTPServer):
    """Answers each request with the next step of the first script whose prompt is in the request.

    A step is a `ToolCall`, or a function that runs before the next step. After the last step, the model
    ends its turn.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = {}
        """Per prompt, the body of each request."""
        self._steps = {}
        self.ids = itertools.count(1)

    def add_script(self, prompt, *steps):
        self._steps[prompt], self.requests[prompt] = iter(steps), []

    def get_next_call(self, body):
        prompt = next((prompt for prompt in self._steps if prompt in body), None)
        if not (prompt and json.loads(body).get("tools")):  # A request for a title has no tools.
            return None
        self.requests[prompt].append(body)
        for step in self._steps[prompt]:
            if isinstance(step, ToolCall):
                return step
            step()
        return None


@contextmanager
def serve_model():
    with ScriptedModel() as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        endpoint = self.path.partition("?")[0].replace(":", "/").rpartition("/")[2]
        if endpoint not in _STREAM_FORMATS:
            self.send_error(404)
            return
        events = _STREAM_FORMATS[endpoint](self.server.get_next_call(body), next(self.server.ids))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *arguments):
        pass


def _stream_messages(call, number):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "m", "content": []}
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": call.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
    return [
        {"type": "message_start", "message": message | {"usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if call else "end_turn"},
            "usage": usage,
        },
        {"type": "message_stop"},
    ]


def _stream_responses(call, number):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    if call and isinstance(call.arguments, str):
        item = {"type": "custom_tool_call", "input": call.arguments}
    elif call:
        item = {"type": "function_call", "arguments": json.dumps(call.arguments)}
    if call:
        item |= {"call_id": f"call_{number}", "name": call.name, "namespace": call.namespace}
    item["id"] = f"item_{number}"
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    response = {"id": f"response_{number}", "status": "completed", "output": [item], "usage": usage}
    return [
        {"type": "response.created", "response": {"id": response["id"]}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response},
    ]


def _stream_gemini(call, number):
    part = {"functionCall": {"name": call.name, "args": call.arguments}} if call else {"text": "Done."}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


_STREAM_FORMATS = {
    "messages": _stream_messages,
    "responses": _stream_responses,
    "streamGenerateContent": _stream_gemini,
}
