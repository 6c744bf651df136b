"""Building an email in which nothing that a model wrote can become a header. No I/O."""

from __future__ import annotations

import mimetypes
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.header import Header
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formataddr, formatdate, getaddresses

import idna

from lite_agent.core import ToolError

_MAX_ADDRESS = 254
# No quotes, `%` or `!`, by which one address can name another that a relay forwards to.
_LOCAL = r"[\w#$&'+/=^`{}~-]+(\.[\w#$&'+/=^`{}~-]+)*"
_ADDRESS = re.compile(rf"{_LOCAL}@[a-z0-9-]+(\.[a-z0-9-]+)*", re.ASCII)
# The email package decodes an encoded word, and would write out a line break that is in one.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]|=\?[^?]*\?[bBqQ]\?")
_MAX_HEADER = 900


def in_ascii(text: str) -> str:
    """An address or a pattern with its domain as DNS spells it, if it has such a spelling."""
    local, at, domain = text.strip(" ").rpartition("@")
    with suppress(UnicodeError):
        # Python's own codec has the rules of 2003, by which straße.de is another's strasse.de.
        labels = [
            it if it.isascii() else idna.encode(it, uts46=True).decode() for it in domain.split(".")
        ]
        domain = ".".join(labels).lower()
    return f"{local}{at}{domain}"


def checked_sender(text: str) -> tuple[str, str]:
    """The `From` header and the bare address of one sender, or `ToolError`."""
    found = getaddresses([_one_line("sender", text)])
    if len(found) != 1:
        raise ToolError(f"{text!r} is not one sender. Put a name with a comma in double quotes.")
    name, address = found[0][0], checked_address(found[0][1])
    return formataddr((name, address)), address


def checked_address(text: str) -> str:
    """One bare address with its domain in ASCII, or `ToolError`."""
    address = in_ascii(text)
    if len(address) > _MAX_ADDRESS or not _ADDRESS.fullmatch(address):
        raise ToolError(f"{text[:300]!r} is not one plain address, such as ada@example.com.")
    return address


def compose(
    headers: Mapping[str, str], subject: str, body: str, attachments: Sequence[tuple[str, bytes]]
) -> bytes:
    """The message as it is sent, in 7-bit lines. `headers` are checked already, and in ASCII."""
    message = EmailMessage(SMTP.clone(cte_type="7bit", refold_source="none"))
    message["Date"] = formatdate(localtime=True)
    # Folded here, since `EmailMessage` loses spaces between the encoded words that it makes.
    for name, value in {**headers, "Subject": _one_line("subject", subject)}.items():
        if value:
            message.set_raw(name, Header(value, header_name=name).encode())
    message.set_content(body.encode(errors="replace").decode(), cte="quoted-printable")
    for name, data in attachments:
        guessed, compressed = mimetypes.guess_type(name)
        plain = guessed and not compressed and not guessed.startswith(("message/", "multipart/"))
        kind, _, subtype = (str(guessed) if plain else "application/octet-stream").partition("/")
        params = {"charset": "utf-8"} if kind == "text" and _is_utf8(data) else {}
        filename = _one_line("file's name", name)
        message.add_attachment(data, kind, subtype, filename=filename, params=params)
    return message.as_bytes()


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def _one_line(what: str, text: str) -> str:
    if len(text) > _MAX_HEADER or _UNSAFE.search(text):
        raise ToolError(
            f"The {what} must be one line of plain text, of up to {_MAX_HEADER} characters."
        )
    return text
