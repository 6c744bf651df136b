from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lite_agent import ConfigError, ToolCall
from lite_agent.strategies import AllOf, Policy, Rule


def decide(policy, name="t", /, **arguments):
    try:
        policy.check(None, ToolCall("c", name, arguments)).send(None)
    except StopIteration as done:
        return done.value


def test_deny_beats_ask_beats_allow_in_any_order_and_across_policies():
    rules = [Rule("allow", "*"), Rule("ask", "write_*"), Rule("deny", "*_secret", id="no")]
    for order in permutations(rules):
        apart = AllOf(*[Policy(rules=[rule], default="allow") for rule in order])
        for policy in (Policy(rules=order), apart):
            effects = [decide(policy, it).effect for it in ("read", "write_x", "write_secret")]
            assert effects == ["allow", "ask", "deny"]
            assert decide(policy, "write_secret").rule == "no"


def test_the_default_covers_the_rest():
    assert decide(Policy(allow=["a"]), "b").effect == "ask"
    strict = Policy.strict(allow="add", ask=["b"])
    assert [decide(strict, it).effect for it in ("add", "a", "b")] == ["allow", "deny", "ask"]
    assert decide(strict, "a").rule == "default"


def test_a_guard_names_a_tool_in_any_letter_case_and_an_allow_only_exactly():
    guards = Policy(deny=["Bash", " grep "], ask=["WRITE_*"], default="allow")
    effects = [decide(guards, it).effect for it in ("bash", "grep", "write_file", "glob")]
    assert effects == ["deny", "deny", "ask", "allow"]
    assert decide(Policy.strict(allow=["Bash"]), "bash").effect == "deny"


UNSURE = None


@pytest.mark.parametrize(
    ("test", "value", "answer"),
    [
        ({"glob": "a*z"}, "a\nz", True),
        ({"glob": "a*z"}, "az!", False),
        ({"glob": "a*"}, 5, UNSURE),
        ({"glob": "a*"}, ["ab", "ac"], True),
        ({"glob": "a*"}, ["ab", "x"], UNSURE),
        ({"regex": "b+c"}, "abbcd", True),
        ({"equals": True}, True, True),
        ({"equals": True}, 1, UNSURE),
        ({"equals": True}, "True", UNSURE),
        ("prod", "prod", True),
        ("prod", "production", False),
        ("prod", ["dev", "prod"], UNSURE),
        ({"greater": 100}, 100.5, True),
        ({"greater": 100}, "1e3", True),
        ({"greater": 100}, "NaN", UNSURE),
        ({"greater": 100}, None, False),
        ({"greater": 1, "less": 3}, 3, False),
        ({"in": ["a", 2]}, 2, True),
        ({"in": ["abc"]}, "a", False),
        ({"starts_with": "/tmp"}, "/tmp/x", True),
        ({"contains": "-f"}, ["-r", "-f"], True),
        ({"contains": "-f"}, "rm -r", False),
        ({"not": {"in": ["dev"]}}, "prod", True),
        ({"not": {"in": ["dev"]}}, "dev", False),
        ({"not": {"in": ["dev"]}}, None, UNSURE),
        ({"not": {"less": 5}}, "many", UNSURE),
    ],
)
def test_what_is_unsure_counts_for_a_guard_and_not_for_an_allow(test, value, answer):
    def applies(effect):
        policy = Policy(rules=[Rule(effect, when={"a.b": test})])
        return decide(policy, a={"b": value}).effect == effect

    assert (applies("allow"), applies("deny")) == (answer is True, answer is not False)


def test_a_path_goes_through_lists():
    rules = [Rule("deny", when={"to.host": "evil"}), Rule("allow", when={"to.0.host": "ok"})]
    assert decide(Policy(rules=rules), to=[{"host": "ok"}]).effect == "allow"
    assert decide(Policy(rules=rules), to=[{"host": "ok"}, {"host": "evil"}]).effect == "deny"


words = st.text("ab*", min_size=1, max_size=3)
specs = st.tuples(st.sampled_from(["glob", "equals", "starts_with"]), words)


@given(st.lists(specs, max_size=8), st.text("ab*", max_size=4))
def test_the_index_never_changes_a_decision(tests, value):
    indexed = [Rule("deny", when={"x": {name: text}}) for name, text in tests]
    plain = [Rule("deny", when={"x": {"not": {"not": {name: text}}}}) for name, text in tests]
    assert (
        decide(Policy(rules=indexed), x=value).effect == decide(Policy(rules=plain), x=value).effect
    )


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Policy(default="block"), "default"),
        (lambda: Policy(allow=[print]), "allow"),
        (lambda: Policy(rules=["x"]), "rules="),
        (lambda: Rule("deny", when={"a": {"like": 1}}), r"when\.a\.like"),
        (lambda: Rule("deny", when={"a": {"regex": "("}}), "regular expression"),
        (lambda: Rule("deny", when={"a": {"greater": "5"}}), "a number"),
        (lambda: Rule("deny", when={"a": {}}), "needs one of"),
        (lambda: Rule("deny", []), "empty"),
        (AllOf, "one or more"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(build, cause):
    with pytest.raises(ConfigError, match=cause):
        build()


async def test_names_come_in_any_collection_and_a_lone_rule_needs_no_list():
    names = {"allow": frozenset("ab"), "ask": {"c": 1}.keys(), "deny": iter("b")}
    policy = Policy.strict(**names, rules=Rule("allow", "d"))
    effects = [(await policy.check(None, ToolCall("1", it, {}))).effect for it in "abcde"]
    assert effects == ["allow", "deny", "ask", "allow", "deny"]


NUMBERS = [0, 1, -1, 0.1, 5, 5.0, 2**53, 2**53 + 1, 10**400, float("inf")]
REGEXES = ["^ab", "^ab?", "^ab*", "^ab{0}", "^ab+", "^ab|c", "^a.", "^ab(?#)?", "b", "^ab\n|c"]
VALUES = [*NUMBERS, *map(str, NUMBERS), True, "a", "ab", "ac", "c", "abb", [1, 5], [], float("nan")]


@pytest.mark.parametrize("effect", ["allow", "deny"])
async def test_the_index_drops_no_rule_that_applies(effect):
    tests = [{name: it} for name in ("greater", "lt", "equals") for it in NUMBERS]
    tests += [{"greater": 0, "less": 5}, {"equals": True}, *({"regex": it} for it in REGEXES)]
    for test in tests:
        indexed = Policy(rules=[Rule(effect, when={"a": test}, id="r")])
        plain = Policy(rules=[Rule(effect, when={"a": {"not": {"not": test}}}, id="r")])
        for value in VALUES:
            call = ToolCall("1", "t", {"a": value})
            assert await indexed.check(None, call) == await plain.check(None, call), (test, value)
