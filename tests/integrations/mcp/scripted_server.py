"""A stdio server that lists what it is given, and writes the bytes that a call asks for.

Usage: scripted_server.py TOOLS_FILE [VERSION]. In a call's `raw`, `ID` stands for the request's
id, `PAUSE` for a second's silence and `EXIT` for the server's end. A call without `raw` gets its
own arguments.
"""

import json
import sys
import time
from pathlib import Path

TOOLS = Path(sys.argv[1]).read_bytes()
IS_MODERN = sys.argv[2:] == ["2026-07-28"]


def write(data):
    sys.stdout.buffer.write(data + b"\n")
    sys.stdout.buffer.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode())


for line in sys.stdin:
    message = json.loads(line)
    id, method, params = message.get("id"), message["method"], message.get("params", {})
    offer = {"capabilities": {"tools": {}}}
    if method == "server/discover" and IS_MODERN:
        hints = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        send(id=id, result={"supportedVersions": ["2026-07-28"], **offer, **hints})
    elif method == "initialize":
        about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "s", "version": "1"}}
        send(id=id, result=offer | about)
    elif method == "tools/list":
        write(b'{"jsonrpc": "2.0", "id": %d, "result": {"tools": %s}}' % (id, TOOLS))
    elif method == "tools/call" and "raw" in params["arguments"]:
        raw = params["arguments"]["raw"].replace("ID", str(id))
        for number, piece in enumerate(raw.removesuffix("EXIT").split("PAUSE")):
            time.sleep(bool(number))
            write(piece.encode())
        if raw.endswith("EXIT"):
            break
    elif method == "tools/call":
        text = json.dumps(params["arguments"])
        send(id=id, result={"content": [{"type": "text", "text": text}]})
    else:  # also to a notification, as careless servers do
        send(id=id, error={"code": -32601, "message": "Method not found"})
