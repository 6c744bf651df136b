"""Which characters a fetched body holds. Labels mean what they mean to a browser. No I/O."""

from __future__ import annotations

import re

import webencodings  # type: ignore[import-untyped,unused-ignore]

from lite_agent.strategies.text import decode

# On the web these names stand for wider encodings than Python's codecs of the same name.
_WIDER = {"big5": "cp950", "euc-kr": "cp949", "gbk": "gb18030", "shift_jis": "cp932"}
_META = re.compile(rb"""<meta\s[^<>]{0,200}?charset\s*=[\s"']*([\w:.-]+)""", re.IGNORECASE)
_XML = re.compile(rb"""\s*<\?xml\s[^<>]{0,200}?encoding\s*=[\s"']*([\w:.-]+)""")


def decoded(body: bytes, label: str | None, *, is_html: bool) -> str:
    """By its byte order mark, its header's label or its own; or else UTF-8 or Windows-1252."""
    return decode(body, _codec(label) or _declared(body, is_html))


def _declared(body: bytes, is_html: bool) -> str | None:
    found = _XML.match(body) or (_META.search(body) if is_html else None)
    codec = _codec(found[1].decode()) if found else None
    # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    return None if codec and codec.startswith("utf-16") else codec


def _codec(label: str | None) -> str | None:
    encoding = webencodings.lookup(label) if label and label.isascii() else None
    if encoding is None or encoding.name in ("replacement", "x-user-defined"):
        return None
    return _WIDER.get(encoding.name, str(encoding.codec_info.name))
