import pytest

from lite_agent.strategies.text import decode, decode_exactly

MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize("text", ["", "a", "señor 日本語 👋"])
@pytest.mark.parametrize("codec", MARKED)
def test_a_bom_outranks_a_named_encoding(codec, text, caplog):
    data = f"\ufeff{text}".encode(codec)
    assert decode(data) == decode(data, "koi8-r") == decode_exactly(data) == text
    assert caplog.records == []


@pytest.mark.parametrize("text", ["", "señor", "“5 €”", "<?xml encoding='koi8-r'?>é"])
@pytest.mark.parametrize("codec", ["utf-8", "cp1252"])
def test_without_a_bom_text_is_utf8_or_windows_1252(codec, text):
    assert decode(text.encode(codec)) == text


def test_a_stray_byte_does_not_overrule_a_bom_or_a_name():
    data = "чай".encode() + b"\xff"
    assert decode(data, "utf-8") == decode(b"\xef\xbb\xbf" + data) == "чай\ufffd"


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"a\nse\xf1or", "line 2 is not UTF-8"), (b"\xff\xfea\0\n\0b", "line 2 is not UTF-16")],
)
def test_exact_reading_names_the_line_at_fault(data, cause):
    with pytest.raises(ValueError, match=cause):
        decode_exactly(data)
