"""The least MCP server that try_agents.py needs: one tool, which gives the text of a file after `ran-`."""

import json
import sys
from pathlib import Path

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOL = {
    "name": "show_file",
    "description": "Shows a file.",
    "inputSchema": SCHEMA,
    "annotations": {"readOnlyHint": True},
}


def result(method, given):
    if method == "initialize":
        about = {"name": "files", "version": "1"}
        return {"protocolVersion": given["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/call":
        return {"content": [{"type": "text", "text": "ran-" + Path(given["arguments"]["path"]).read_text()}]}
    return {"tools": [TOOL]} if method == "tools/list" else {}


for message in map(json.loads, sys.stdin):
    if "id" in message:
        answer = result(message["method"], message.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": answer}), flush=True)
