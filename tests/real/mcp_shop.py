"""An MCP server over stdio, with one tool."""

import json
import sys

TOOL = {
    "name": "lookup_order",
    "description": "Look up an order.",
    "inputSchema": {"type": "object"},
}

for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {
            "protocolVersion": request.get("params", {}).get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "shop", "version": "1"},
        },
        "tools/list": {"tools": [TOOL]},
        "tools/call": {"content": [{"type": "text", "text": "order shipped"}]},
    }
    if "id" in request:
        reply = {
            "jsonrpc": "2.0",
            "id": request["id"],
            "result": results.get(request["method"], {}),
        }
        print(json.dumps(reply), flush=True)
