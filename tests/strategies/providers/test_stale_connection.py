import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from lite_agent import Agent, ProviderError
from lite_agent.strategies import OpenAIProvider

REPLY = json.dumps({"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}).encode()


async def test_a_kept_connection_that_dies_unanswered_is_tried_once_more():
    answers = [True, False, True, False, False, True]
    paths = set()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            paths.add(self.path)
            if answers.pop(0):
                self.wfile.write(
                    b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % len(REPLY) + REPLY
                )
            else:
                self.close_connection = True

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            async with Agent(OpenAIProvider("m", base_url=url, api_key="k")) as agent:
                assert [(await agent.send("Go")).text for _ in range(2)] == ["ok", "ok"]
                with pytest.raises(ProviderError):
                    await agent.send("Go")
        finally:
            server.shutdown()
    assert (answers, paths) == ([True], {"/v1/chat/completions"})
