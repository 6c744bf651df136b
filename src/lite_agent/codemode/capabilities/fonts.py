"""Finding fonts that have a text's characters."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fontTools.ttLib import TTFont  # type: ignore[import-untyped]

from lite_agent.core import ToolError

_FOLDERS = (
    *("/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts"),
    *("/System/Library/Fonts", "/Library/Fonts", "~/Library/Fonts"),
)
_TEXT = ("DejaVuSans", "NotoSans-Regular", "LiberationSans-Regular", "Arial")
_CODE = ("DejaVuSansMono", "NotoSansMono-Regular", "LiberationMono-Regular", "Courier New")
_ALWAYS = "a•0123456789.\xa0"  # the markers of lists, and a letter so that the first font has some
_STYLES = {
    "B": ("Bold",),
    "I": ("Italic", "Oblique"),
    "BI": ("BoldItalic", "BoldOblique", "Bold Italic", "Bold"),
}


@dataclass(frozen=True, slots=True)
class Fonts:
    """The font for text, that for code, and those for what they lack."""

    text: Path
    code: Path
    fallbacks: list[Path]


def choose(text: str, given: Sequence[Path]) -> Fonts:
    """Fonts that cover a text, the given ones first; or `ToolError`, so that nothing is dropped."""
    installed = {
        path.stem: path
        for folder in _FOLDERS
        for path in sorted(Path(folder).expanduser().rglob("*.[oOtT][tT][fFcC]"))
    }
    preferred = [installed[name] for name in _TEXT if name in installed]
    others = sorted(installed.values(), key=lambda it: "regular" not in it.stem.lower())
    wanted = {it for it in text if unicodedata.category(it) not in ("Cc", "Cf")}
    wanted |= set(_ALWAYS)
    chosen: list[Path] = []
    for path in (*given, *preferred, *others):
        if found := wanted & _characters(path):
            chosen.append(path)
            if not (wanted := wanted - found):
                code = next((installed[it] for it in _CODE if it in installed), chosen[0])
                return Fonts(chosen[0], code, chosen[1:])
    listed = ", ".join(f"{it!r} (U+{ord(it):04X})" for it in sorted(wanted)[:10])
    raise ToolError(
        f"No font here has {listed}. Write without them, or have the host install a font that "
        "does, such as DejaVu or Noto."
    )


def styled(regular: Path, style: str) -> Path:
    """The bold or italic file beside a font, or else the font itself."""
    family = regular.stem.removesuffix("-Regular")
    names = (f"{family}{gap}{word}" for word in _STYLES.get(style, ()) for gap in "- ")
    return next(filter(Path.is_file, map(regular.with_stem, names)), regular)


def _characters(path: Path) -> set[str]:
    with suppress(Exception), path.open("rb") as file:  # a broken font fails in any way
        return set(map(chr, TTFont(file, fontNumber=0, lazy=True).getBestCmap()))
    return set()
