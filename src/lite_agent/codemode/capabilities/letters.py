"""Building an email in which nothing that a model wrote can become a header. No I/O."""

from __future__ import annotations

import mimetypes
import re
from collections.abc import Mapping, Sequence
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate

from lite_agent.core import ToolError

# No quotes, `%` or `!`, by which one address can name another that a relay forwards to.
_LOCAL = r"[\w#$&'+/=^`{}~-]+(\.[\w#$&'+/=^`{}~-]+)*"
_ADDRESS = re.compile(rf"{_LOCAL}@[a-z0-9-]+(\.[a-z0-9-]+)*", re.ASCII)
# The email package decodes an encoded word, and would write out a line break that is in one.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]|=\?[^?]*\?[bBqQ]\?")
_MAX_HEADER = 900


def checked_address(text: str) -> str:
    """One bare address with its domain in ASCII, or `ToolError`."""
    local, _, domain = text.strip(" ").rpartition("@")
    try:
        address = f"{local}@{domain.encode('idna').decode().lower()}"
    except UnicodeError:
        address = ""
    if len(address) > 254 or not _ADDRESS.fullmatch(address):
        raise ToolError(f"{text[:300]!r} is not one plain address, such as ada@example.com.")
    return address


def compose(
    headers: Mapping[str, str | Sequence[str]], body: str, attachments: Sequence[tuple[str, bytes]]
) -> bytes:
    """The message as it is sent, in 7-bit lines. A list in `headers` has checked addresses."""
    message = EmailMessage(SMTP.clone(cte_type="7bit"))
    message["Date"] = formatdate(localtime=True)
    for name, value in headers.items():
        if value:
            message[name] = _one_line(name, value) if isinstance(value, str) else ", ".join(value)
    message.set_content(body.encode(errors="replace").decode(), cte="quoted-printable")
    for name, data in attachments:
        guessed, compressed = mimetypes.guess_type(name)
        plain = guessed and not compressed and not guessed.startswith(("message/", "multipart/"))
        kind, _, subtype = (str(guessed) if plain else "application/octet-stream").partition("/")
        message.add_attachment(data, kind, subtype, filename=_one_line("file's name", name))
    return message.as_bytes()


def _one_line(what: str, text: str) -> str:
    if len(text) > _MAX_HEADER or _UNSAFE.search(text):
        raise ToolError(
            f"The {what} must be one line of plain text, of up to {_MAX_HEADER} characters."
        )
    return text
