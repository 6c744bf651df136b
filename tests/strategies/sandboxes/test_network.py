"""Every server here is the test's own, on the loopback, and no name is really looked up."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from tempfile import TemporaryDirectory

import anyio
import pytest

from lite_agent.strategies import NoSandbox
from lite_agent.strategies.sandboxes.domains import Domains, canonical, is_public
from lite_agent.strategies.sandboxes.proxy import Proxy
from tests.strategies.sandboxes.shell import PYTHON, one_backend, python


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, dict(self.headers)))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or b"hello"
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.seen = []
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


async def loopback(name):
    if name == "absent.test":
        raise OSError("no such name")
    return ["127.0.0.1"]


async def through_proxy(request, allow, deny=(), resolver=loopback):
    proxy = Proxy(Domains(allow, deny), resolver)
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listeners:
        [listener] = listeners.listeners
        address = listener.extra(anyio.abc.SocketAttribute.local_address)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(proxy.serve, listener)
            async with await anyio.connect_tcp(*address) as client:
                await client.send(request.encode())
                answer = b"".join([data async for data in client])
            tasks.cancel_scope.cancel()
    return answer.decode()


@one_backend
@pytest.mark.parametrize("domains", [[], ["*"]])
async def test_the_hosts_loopback_cannot_be_reached_directly(confined, server, domains):
    connect = f"import socket; socket.create_connection({server.server_address})"
    sandbox = confined(loopback, allow_read=PYTHON, allow_domains=domains)
    assert "ConnectionRefusedError" in (await python(sandbox, connect)).output
    assert (await python(NoSandbox(), connect)).exit_code == 0


@one_backend
@pytest.mark.parametrize("place", ["/tmp", "/var/tmp", "/dev/shm"])
async def test_the_hosts_unix_sockets_cannot_be_reached(confined, place):
    with TemporaryDirectory(dir=place) as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/s")
        listener.listen()
        connect = f"import _socket as s; s.socket(s.AF_UNIX).connect('{folder}/s')"
        result = await python(confined(allow_read=["/", *PYTHON]), connect)
        assert "FileNotFoundError" in result.output
        assert (await python(confined(allow_read=[folder, *PYTHON]), connect)).exit_code == 0


async def test_a_confined_command_reaches_allowed_domains_only(confined, server):
    port = server.server_port
    allowed = ["*.good.test", f"127.0.0.1:{port}"]
    sandbox = confined(
        loopback, allow_read=PYTHON, allow_domains=allowed, deny_domains=["bad.good.test"]
    )
    result = await python(
        sandbox,
        f"""
import http.client, os, urllib.request
body = os.urandom(1_000_000)
print(urllib.request.urlopen("http://a.good.test:{port}/up", body).read() == body)
for host in ("a.good.test", "bad.good.test", "other.test"):
    tunnel = http.client.HTTPConnection(os.environ["HTTPS_PROXY"].removeprefix("http://"))
    tunnel.set_tunnel(host, {port})
    try:
        tunnel.request("GET", "/tunnel")
        print(tunnel.getresponse().read())
    except OSError as error:
        print(str(error)[-13:])
""",
    )
    assert result.output.splitlines() == ["True", "b'hello'", "403 Forbidden", "403 Forbidden"]
    assert [path for path, _ in server.seen] == ["/up", "/tunnel"]


@one_backend
@pytest.mark.parametrize(
    ("host", "allow", "deny", "status"),
    [
        ("a.test", ["a.test", "127.0.0.1"], [], 200),
        ("A.Test.", ["a.TEST", "127.0.0.1"], [], 200),
        ("127.0.0.1", ["127.0.0.1"], [], 200),
        ("localhost", ["localhost"], [], 200),
        ("a.test", ["a.test"], [], 403),
        ("localhost", ["*"], [], 403),
        ("127.0.0.1", ["*"], [], 403),
        ("[::ffff:127.0.0.1]", ["*"], [], 403),
        ("a.test", ["a.test", "127.0.0.1:1"], [], 403),
        ("a.test", ["a.test:1", "127.0.0.1"], [], 403),
        ("a.test", ["*.a.test", "127.0.0.1"], [], 403),
        ("bada.test", ["*.a.test", "a.test", "127.0.0.1"], [], 403),
        ("A.test.", ["*", "127.0.0.1"], ["a.test"], 403),
        ("a.test", ["a.test", "127.0.0.1"], ["127.0.0.1"], 403),
        ("absent.test", ["*"], [], 502),
        ("a.test@b.test", ["*", "127.0.0.1"], [], 400),
    ],
)
async def test_the_proxy_judges_names_and_addresses(server, host, allow, deny, status):
    request = f"GET http://{host}:{server.server_port}/ HTTP/1.1\r\n\r\n"
    assert int((await through_proxy(request, allow, deny)).split()[1]) == status
    assert len(server.seen) == (status == 200)


async def test_a_refused_name_is_not_looked_up():
    asked = []

    async def resolver(name):
        asked.append(name)
        return []

    answer = await through_proxy("CONNECT b.test:443 HTTP/1.1\r\n\r\n", ["a.test"], [], resolver)
    assert "b.test:443 is not among the allowed domains" in answer
    assert asked == []


async def test_the_server_is_told_the_checked_host_and_no_proxy_header(server):
    host = f"a.test:{server.server_port}"
    headers = "Host: other.test\r\nProxy-Authorization: x\r\nAccept: a\r\n"
    await through_proxy(f"GET http://{host}?q=1 HTTP/1.1\r\n{headers}\r\n", ["*", "127.0.0.1"])
    assert server.seen == [("/?q=1", {"Host": host, "Connection": "close", "Accept": "a"})]


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ("nonsense\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\n\r\n", 400),
        ("CONNECT a.test:99999 HTTP/1.1\r\n\r\n", 400),
        ("GET http://a.test/ HTTP/1.1\r\nA: b\nHost: c\r\n\r\n", 400),
        ("a" * 200_000, 431),
    ],
    ids=range(5),
)
async def test_a_malformed_request_is_answered(request_, status):
    assert int((await through_proxy(request_, ["*"])).split()[1]) == status


def test_private_addresses_are_known_in_every_form():
    private = ["10.0.0.1", "192.168.0.1", "100.64.0.1", "0.0.0.0", "224.0.0.1", "::", "::1"]
    private += ["fe80::1", "fc00::1", "::ffff:10.0.0.1", "64:ff9b::10.0.0.1", "2002:a00:1::"]
    public = ["11.0.0.1", "64:ff9b::11.0.0.1", "2600::1"]
    assert [it for it in private + public if is_public(canonical(it))] == public
