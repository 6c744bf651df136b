"""A docstring, split into what describes the function and what describes each parameter."""

from __future__ import annotations

import re
from collections.abc import Callable

_HEADINGS = "(?:Keyword |Other )?(?:Args|Arguments|Params|Parameters)|Attributes"
_INDENTED = r"(?:\n+[ \t]+.*)"
_SECTION = re.compile(
    rf"""
    ^(?:{_HEADINGS.replace(" ", "[ ]")})
    (?: :[ ]*(?P<GOOGLE>{_INDENTED}+)
      | [ ]*\n-+[ ]*(?P<NUMPYDOC>(?:\n(?!.+\n-+[ ]*$).*)+) )
    | ^(?P<REST>:(?:param|parameter|arg|argument|key|keyword)[ ].*{_INDENTED}*(?:\n:type[ ].*)?)
    | ^(?P<EPYDOC>@(?:param|keyword)[ ].*{_INDENTED}*)
    """,
    re.MULTILINE | re.VERBOSE | re.IGNORECASE,
)
_HEADING_OF = {"GOOGLE": "Args:", "NUMPYDOC": "Parameters\n----------"}
_PLAIN_TYPE = re.compile(r"[\w.]+(\[.*\])?( (\||or|of) [\w.]+(\[.*\])?)*")
_ONE_LINE_SECTION = re.compile(rf"^(\w+:)\n +(.+)$(?!{_INDENTED})", re.MULTILINE)


def split_docstring(text: str, is_parameter: Callable[[str], bool]) -> tuple[str, dict[str, str]]:
    """The text without its sections on parameters, and what those say of each parameter.

    Only these sections are parsed, because the parser drops what it does not know. One that says
    anything besides describing parameters also stays in the text.
    """
    described: dict[str, str] = {}

    def taken_out(section: re.Match[str]) -> str:
        import docstring_parser

        style = section.lastgroup or ""
        source = "\n" + _HEADING_OF.get(style, "") + section[style]
        try:
            entries = docstring_parser.parse(source, docstring_parser.DocstringStyle[style]).params
        except docstring_parser.ParseError:
            return section[0]
        is_understood = bool(entries)
        for entry in entries:
            words = (entry.description or "").strip()
            if entry.type_name and not _PLAIN_TYPE.fullmatch(entry.type_name):
                words = f"({entry.type_name}) {words}".strip()  # it says more than the schema does
            for name in map(str.strip, entry.arg_name.split(",")):
                if is_parameter(name) and words and name not in described:
                    described[name] = words
                else:
                    is_understood = False
        return "" if is_understood else section[0]

    rest = _SECTION.sub(taken_out, text)
    if rest != text:
        rest = _ONE_LINE_SECTION.sub(r"\1 \2", re.sub(r"\n{3,}", "\n\n", rest)).strip()
    return rest, described
