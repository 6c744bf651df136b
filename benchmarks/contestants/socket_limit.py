"""No HTTP client, and each message serialised once: the least that Python can spend."""

import asyncio
from functools import partial
from urllib.parse import urlsplit

from benchmarks.contestants.bare import Reply, as_bytes, body_template, converse
from benchmarks.job import Runner

REQUEST = b"POST /v1/chat/completions HTTP/1.1\r\ncontent-length: %d\r\n\r\n%b"


def build(url: str, model: str) -> Runner:
    address, template = urlsplit(url), body_template(model)
    connection: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def ask(history: list[bytes], reply: Reply) -> None:
        nonlocal connection
        connection = connection or await asyncio.open_connection(address.hostname, address.port)
        incoming, outgoing = connection
        body = template % b",".join(history)
        outgoing.write(REQUEST % (len(body), body))
        head = await incoming.readuntil(b"\r\n\r\n")
        stream = await incoming.readexactly(int(head.split()[-1]))  # the last header is the length
        for line in stream.decode().splitlines():
            reply.read_line(line)

    return partial(converse, ask, as_bytes)
