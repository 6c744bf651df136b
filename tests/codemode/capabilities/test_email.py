"""Against a real SMTP server, aiosmtpd."""

import asyncio
import email.policy
import socket
import ssl
from contextlib import ExitStack

import anyio
import pytest
import trustme
from aiosmtpd.smtp import SMTP, AuthResult
from anyio.from_thread import start_blocking_portal

from lite_agent import ConfigError, ToolError
from lite_agent.codemode.capabilities import email_capability
from lite_agent.strategies import Policy, file_path
from tests.codemode.capabilities.support import gated

one_loop = pytest.mark.parametrize("anyio_backend", ["asyncio"])
LETTER = {"to": "ada@example.test", "subject": "Hi", "body": "Hello"}
BASIC = {"sender": "Bot <bot@host.test>", "allow_recipients": ["*@example.test"]}


class Office:
    """Three ports, one for each kind of TLS."""

    def __init__(self):
        self.letters, self.ports, self.servers = [], {}, []
        authority = trustme.CA()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        authority.issue_cert("127.0.0.1").configure_cert(self.tls)
        authority.configure_trust(self.trust)

    async def start(self):
        for kind in ("none", "starttls", "implicit"):
            options = {"tls_context": self.tls, "auth_required": True} if kind == "starttls" else {}
            server = await asyncio.get_running_loop().create_server(
                lambda it=options: SMTP(self, hostname="office", authenticator=self.log_in, **it),
                "127.0.0.1",
                ssl=self.tls if kind == "implicit" else None,
            )
            self.servers.append(server)
            self.ports[kind] = server.sockets[0].getsockname()[1]

    def log_in(self, server, session, envelope, mechanism, given):
        right = given.password == b"right-password"
        echo = None if right else f"535 Not {given.password.decode()}"
        return AuthResult(success=right, handled=False, message=echo, auth_data=given)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("gone"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.letters.append((envelope.rcpt_tos, message))
        return "250 OK"

    def capability(self, kind="none", **options):
        defaults = {"tls": kind, "ssl_context": self.trust, **BASIC}
        return email_capability("127.0.0.1", self.ports[kind], **defaults | options)


@pytest.fixture(scope="module")
def running():
    with start_blocking_portal() as portal, ExitStack() as stack:
        office = Office()
        portal.call(office.start)
        for server in office.servers:
            stack.callback(portal.call, server.close)
        yield office


@pytest.fixture
def office(running):
    running.letters.clear()
    return running


@pytest.mark.filterwarnings("ignore:Session.login_data")
async def test_a_letter_arrives_whole_over_starttls(office, tmp_path):
    (tmp_path / "thé.pdf").write_bytes(b"%PDF\x00\xff")
    mail = office.capability(
        "starttls", username="u", password="right-password", workspace=tmp_path
    )
    body = "Grüße\n.\nFrom here\n" + "x" * 2000 + "\n"
    sent = await mail.call(
        "send",
        to=["ada@Example.TEST", "gone@example.test"],
        bcc=["eve@example.test"],
        subject="Thé ☕",
        body=body,
        attachment_paths=["thé.pdf"],
    )
    ((recipients, message),) = office.letters
    assert recipients == ["ada@example.test", "eve@example.test"]
    assert sent == {"message_id": message["Message-ID"], "refused": ["gone@example.test"]}
    assert (message["Subject"], message["From"]) == ("Thé ☕", "Bot <bot@host.test>")
    assert "eve@" not in message.as_string()
    assert message.get_body().get_content().replace("\r\n", "\n") == body
    (attached,) = message.iter_attachments()
    assert (attached.get_filename(), attached.get_content()) == ("thé.pdf", b"%PDF\x00\xff")


@one_loop
async def test_tls_is_checked_and_never_skipped(office):
    await office.capability("implicit").call("send", **LETTER)
    untrusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for mail, why in (
        (office.capability("implicit", ssl_context=untrusting), "certificate verify failed"),
        (office.capability("starttls", ssl_context=untrusting), "certificate verify failed"),
        (office.capability("none", tls="starttls"), "STARTTLS"),
        (office.capability("starttls", username="u", password="wrong"), "refused the login"),
    ):
        with pytest.raises(ToolError, match=f"{why}.*Nothing was sent") as raised:
            await mail.call("send", **LETTER)
        assert "wrong" not in str(raised.value)
    assert len(office.letters) == 1


@one_loop
@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"subject": "Hi\r\nBcc: eve@other.test"}, "one line"),
        ({"subject": "Hi\u2028Bcc: eve@other.test"}, "one line"),
        ({"subject": "=?utf-8?q?Hi=0ABcc:_eve@other.test?="}, "one line"),
        ({"to": "eve@other.test, ada@example.test"}, "plain address"),
        ({"to": "eve%other.test@example.test"}, "plain address"),
        ({"to": "ada@example.test\n"}, "plain address"),
        ({"to": "eve@example.test.other.test"}, "not an allowed"),
        ({"bcc": ["eve@other.test"]}, "not an allowed"),
        ({"to": []}, "1 to 50"),
        ({"to": "gone@example.test"}, "gone@example.test (550 No such user)"),
        ({"attachment_paths": ["../outside"]}, "outside"),
        ({"attachment_paths": ["absent"]}, "cannot be attached"),
        ({"attachment_paths": ["key"]}, "guards"),
    ],
)
async def test_what_is_refused_is_not_sent(office, tmp_path, change, why):
    (tmp_path / "key").write_text("secret")
    policy = Policy(rules=[file_path("key", "deny", tool="read_file")], default="allow")
    mail = office.capability(workspace=tmp_path)
    result = await gated(mail, "send", policy=policy, **LETTER | change)
    assert result.is_error and why in result.text
    assert office.letters == []


@pytest.mark.parametrize(
    "options",
    [
        {"tls": "none", "username": "u", "password": "p"},
        {"password": "p"},
        {"allow_recipients": "*@example.test"},
        {"allow_recipients": ["*example.test"]},
        {"sender": "nobody"},
        {"sender": "a@host.test, b@host.test"},
        {"timeout": 0},
    ],
)
def test_unsafe_settings_are_refused(options):
    with pytest.raises(ConfigError):
        email_capability("127.0.0.1", **BASIC | options)


@one_loop
@pytest.mark.parametrize(
    "subject",
    [
        "чай пить " * 20 + "чай",
        "Re: Grüße aus Köln und München, schöne Grüße für die Übergabe über Öl",
        "plain words " * 20 + "end",
    ],
    ids=range(3),
)
async def test_a_long_subject_keeps_its_spaces(office, subject):
    await office.capability().call("send", **LETTER | {"subject": subject})
    assert office.letters[0][1]["Subject"] == subject


@one_loop
async def test_domains_in_any_script_reach_their_own_servers(office):
    mail = office.capability(sender="Büro <b@bücher.test>", allow_recipients=["*@Straße.test"])
    await mail.call("send", **LETTER | {"to": "a@straße.test"})
    ((recipients, message),) = office.letters
    assert (recipients, message["From"]) == (
        ["a@xn--strae-oqa.test"],
        "Büro <b@xn--bcher-kva.test>",
    )
    with pytest.raises(ToolError, match="not an allowed"):
        await mail.call("send", **LETTER | {"to": "a@strasse.test"})


@one_loop
async def test_one_copy_or_one_file_needs_no_list(office, tmp_path):
    (tmp_path / "a.csv").write_bytes("чай".encode())
    mail = office.capability(workspace=tmp_path)
    await mail.call("send", **LETTER, cc="bo@example.test", bcc=None, attachment_paths="a.csv")
    ((recipients, message),) = office.letters
    assert recipients == ["ada@example.test", "bo@example.test"]
    assert [it.get_content() for it in message.iter_attachments()] == ["чай"]


async def test_a_send_that_is_cancelled_while_it_connects_sends_nothing():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(10)
        mail = email_capability(*server.getsockname(), tls="none", **BASIC)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: mail.call("send", **LETTER))
            client, _ = await anyio.to_thread.run_sync(server.accept)
            tasks.cancel_scope.cancel()
        with client:
            client.settimeout(10)
            client.sendall(b"220 Ready\r\n")
            assert client.recv(100) == b""
