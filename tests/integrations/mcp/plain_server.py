"""A stdio server on the standard library alone: it starts at once, and can misbehave.

Usage: plain_server.py JOURNAL [QUIRK]. It writes what it is asked to the journal, a line each.
"""

import json
import os
import sys

JOURNAL, QUIRK = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else ""
HINTS = {"readOnlyHint": True, "idempotentHint": True, "destructiveHint": False}
NUMBER = {"type": "integer"}
SCHEMAS = {
    "add": {"properties": {"a": NUMBER, "b": NUMBER}, "required": ["a", "b"]},
    "echo": {
        "properties": {"text": {"type": "string"}, "tags": {"type": "array"}},
        "anyOf": [{"required": ["text"]}, {"properties": {"id": NUMBER}, "required": ["id"]}],
    },
    "files.read": {"properties": {"it": {"$ref": "#/$defs/missing"}}},
}
NAMES = ["add", "echo", "reply", "refuse", "steps", "hang", "die", "env", "learn"]
NAMES += ["files.read", "files/read", "files_read", "x" * 80, "x" * 81]


def note(line):
    with open(JOURNAL, "a") as journal:
        journal.write(line + "\n")


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def listing(cursor):
    start = int(cursor or 0)
    tools = [
        {"name": it, "inputSchema": {"type": "object", **SCHEMAS.get(it, {})}, "annotations": HINTS}
        for it in NAMES[start : start + 4]
    ]
    if start == 0:
        as_task = {"execution": {"taskSupport": "required"}, "inputSchema": {"type": "object"}}
        tools.append({"name": "research", **as_task})
    if QUIRK == "circle":
        return {"tools": tools, "nextCursor": "4"}
    return {"tools": tools} | ({"nextCursor": str(start + 4)} if start + 4 < len(NAMES) else {})


def call(id, name, arguments, token):
    note(f"call {name}")
    if name == "add":
        total = arguments["a"] + arguments["b"]
        result = text(f"The sum is {total}.") | {"structuredContent": {"sum": total}}
    elif name == "echo":
        result = text(json.dumps(arguments))
    elif name == "reply":
        result = arguments
    elif name == "refuse":
        return send(id=id, error={"code": arguments["code"], "message": "No."})
    elif name in ("steps", "hang"):
        for step in ({"progress": 1, "total": 4}, {"progress": 2, "message": "Half."}):
            send(method="notifications/progress", params={"progressToken": token, **step})
        if name == "hang":
            return None
        result = text("Done.")
    elif name == "die":
        os._exit(1)
    elif name == "env":
        result = text(json.dumps({**os.environ, "cwd": os.getcwd()}))
    elif name == "learn":
        NAMES[NAMES.index("learn")] = "learnt"
        if QUIRK != "unannounced":
            send(method="notifications/tools/list_changed")
        result = text("Learnt.")
    else:
        result = text(name)
    return send(id=id, result=result)


def shelf(params):
    start = int(params.get("cursor", 0))
    books = [{"uri": f"book://{n}", "name": f"Book {n}"} for n in range(start, start + 75)]
    return {"resources": [*books, {"name": "lost"}]} | ({} if start else {"nextCursor": 75})


def book(params):
    if params["uri"] == "book://fatal":
        os._exit(1)
    return {"contents": [{"uri": params["uri"], "text": "Once."}, {"blob": "!"}]}


LIBRARY = {
    "resources/list": shelf,
    "resources/read": book,
    "prompts/list": lambda _: {"prompts": [{"name": "plain", "arguments": None}, {}, 7]},
    "prompts/get": lambda params: {"messages": json.loads(params["arguments"]["messages"])},
}
if QUIRK == "clash":
    NAMES.append("read_resource")

note(f"pid {os.getpid()}")
if QUIRK == "exit" or os.path.exists(JOURNAL + ".down"):
    sys.exit(1)
for line in sys.stdin:
    message = json.loads(line)
    id, method, params = message.get("id"), message["method"], message.get("params", {})
    if QUIRK == "mute" or (QUIRK == "freeze" and method == "tools/call"):
        QUIRK = "mute"
        continue
    if method == "initialize":
        offer = {"tools": {"listChanged": QUIRK == "unannounced"}}
        about = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "plain", "version": "1"}}
        send(id=id, result={"capabilities": offer, **about})
    elif method == "tools/list":
        note("list")
        send(id=id, result=listing(params.get("cursor")))
    elif method == "tools/call":
        token = params.get("_meta", {}).get("progressToken")
        call(id, params["name"], params.get("arguments", {}), token)
    elif QUIRK == "library" and method in LIBRARY:
        note(method)
        send(id=id, result=LIBRARY[method](params))
    elif method == "notifications/cancelled":
        note("cancelled")
    elif id is not None:
        send(id=id, error={"code": -32601, "message": "Method not found"})
os._exit(0)
