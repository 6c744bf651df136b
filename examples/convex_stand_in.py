"""A loopback stand-in for a Convex deployment, with the functions of `convex_app/` in Python.

It speaks the HTTP protocol as the official client's source shows it. It is no database.
"""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from convex import ConvexError, convex_to_json, json_to_convex


def owner(session):
    return session["context"].get("logId", session["id"])


class StandIn:
    def __init__(self, port=0):
        self.notes, self.steps = [], []
        self.functions = {
            ("query", "notes:list"): self.list_notes,
            ("mutation", "notes:add"): self.add_note,
            ("action", "notes:countWords"): self.count_words,
            ("mutation", "steps:record"): lambda steps: self.steps.extend(steps),
            ("query", "steps:list"): self.list_steps,
        }
        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def list_notes(self, session):
        return [text for whose, text in self.notes if whose == owner(session)]

    def add_note(self, session, text):
        if not text.strip():
            raise ConvexError("Uncaught ConvexError", "A note needs some text.")
        self.notes.append((owner(session), text))

    def count_words(self, session):
        return len(" ".join(self.list_notes(session)).split())

    def list_steps(self, session):
        return [it for it in self.steps if it["session"]["id"] == session["id"]][-200:]

    def answer(self, kind, request, headers):
        """The status and the body for a call; or None, to hang up."""
        try:
            function = self.functions[kind, request["path"]]
            value = function(**json_to_convex(request["args"]))
            body = {"status": "success", "value": convex_to_json(value)}
        except ConvexError as error:
            data = convex_to_json(error.data)
            body = {"status": "error", "errorMessage": str(error), "errorData": data}
        except Exception as error:
            body = {"status": "error", "errorMessage": f"Server Error: {error!r}"}
        return 200, json.dumps(body)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        kind = self.path.removeprefix("/api/")
        if answer := self.server.stand_in.answer(kind, request, self.headers):
            status, body = answer[0], answer[1].encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def handle(self):
        with suppress(ConnectionError):  # the caller has gone
            super().handle()

    def log_message(self, *arguments):
        pass
