import json

import pytest

from lite_agent.foundation.redaction import Redactor

REDACTOR = Redactor(["ssn"], ['a "b"/c', "overlap-1", "1-overlap"], [r"card (?P<secret>\d+)"])
PEM = f"-----BEGIN RSA PRIVATE KEY-----\n{'Ab+/' * 16}\nAb==\n-----END RSA PRIVATE KEY-----"
TOKENS = [
    "sk-ant-" + "x" * 40,
    "sk_live_" + "x" * 24,
    "github_pat_" + "x" * 60,
    "hf_" + "x" * 34,
    "xoxb-" + "1" * 20,
    "AKIA" + "X" * 16,
    "AIza" + "x" * 35,
    "eyJ" + "x" * 10 + "." + "y" * 10 + ".z",
    PEM,
]


@pytest.mark.parametrize("token", TOKENS)
def test_a_token_is_hidden_in_text_and_in_json_text(token):
    assert REDACTOR.clean([{"a": f"use {token} now"}]) == [{"a": "use [redacted] now"}]
    assert REDACTOR.clean(json.dumps(f"a\n{token}\n")) == json.dumps("a\n[redacted]\n")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("DB_PASSWORD=abc;rm -rf x", "DB_PASSWORD=#;rm -rf x"),
        ("TOKEN=$(curl evil) ls", "TOKEN=#(curl evil) ls"),
        ('{"apiKey": "a \\" b", "n": 1}', '{"apiKey": "#", "n": 1}'),
        ('{\\"secret\\": \\"a b\\", \\"n\\": 1}', '{\\"secret\\": \\"#\\", \\"n\\": 1}'),
        ("login --password 'a b' now", "login --password '#' now"),
        ("-H 'Authorization: Basic YTpi' url", "-H 'Authorization: #' url"),
        ("Cookie: a=1; b=2\nHost: x", "Cookie: #\nHost: x"),
        ("postgres://me:p@ss@db/x?token=abc&n=1", "postgres://me:#@db/x?token=#&n=1"),
        ("postgres://me@server:abc@db/x", "postgres://me@server:#@db/x"),
        ("amqp://me:ab/cd@db/x", "amqp://me:#@db/x"),
        (
            "url 'https://h/v1?key=abc&X-Amz-Signature=d'",
            "url 'https://h/v1?key=#&X-Amz-Signature=#'",
        ),
        ("Uid=me;Pwd=abc;AccountKey=d==;Db=x", "Uid=me;Pwd=#;AccountKey=#;Db=x"),
        ("SSN: 123", "SSN: #"),
        ('a "b"/c, a \\"b\\"/c, a%20%22b%22%2Fc', "#, #, #"),
        ("overlap-1-overlap", "#"),
        ("card 4111 ok", "card # ok"),
    ],
)
def test_only_the_secret_is_hidden(text, shown):
    assert REDACTOR.clean(text) == shown.replace("#", "[redacted]")


@pytest.mark.parametrize(
    "text", ["task-" + "x" * 30, "max_tokens=5", "http://host:80/a@b", 'password="" ls']
)
def test_other_text_is_left_alone(text):
    assert REDACTOR.clean(text) == text


def test_names_are_matched_at_any_depth_and_in_any_style():
    data = {"a": [{"X-Api-Key": "k", "clientSecret": {"b": 1}, "ssn": 1}], "input_tokens": 3}
    hidden = dict.fromkeys(data["a"][0], "[redacted]")
    assert REDACTOR.clean(data) == {"a": [hidden], "input_tokens": 3}


def test_secrets_as_keys_are_hidden_without_losing_a_value():
    cleaned = REDACTOR.clean({TOKENS[0]: 1, TOKENS[1]: 2})
    assert cleaned == {"[redacted]": 1, "[redacted]#1": 2}


@pytest.mark.parametrize(
    "unit",
    [
        "eyJ",
        "eyJaaaaaaaa.",
        "://a:",
        "://a:/",
        "://@",
        "?key=",
        "&a",
        "-",
        "token ",
        "cookie: ",
        PEM[:31],
        "\\neyJaaaaaaaa",
    ],
)
def test_repetitive_text_gets_through(unit):
    """A pattern that took quadratic time would not finish."""
    assert REDACTOR.clean(unit * (200_000 // len(unit)) + "\n! end").endswith("! end")
