"""A minimal MCP client for every server, so that client overhead does not affect the timings."""

import json
import re
import subprocess
from pathlib import Path


class StdioClient:
    def __init__(self, command, env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(list(map(str, command)), env=env, bufsize=1 << 20, **pipes)
        client = {"name": "bench", "version": "1"}
        self.request(
            "initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        )
        self._send({"method": "notifications/initialized"})
        self.request("tools/list", {})

    def _send(self, message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def request(self, method, params):
        self._send({"id": 1, "method": method, "params": params})
        return json.loads(self.process.stdout.readline())["result"]

    def __call__(self, tool, /, **arguments):
        result = self.request("tools/call", {"name": tool, "arguments": arguments})
        assert not result.get("isError"), result
        return result["content"][0].get("text")

    def get_peak_megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6

    def close(self):
        if self.process.poll() is None:
            self.process.communicate()
