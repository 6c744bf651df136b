"""The codec's suite. The kit learns a codec's form from how it encodes a reply in a history."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from lite_agent.agent import Agent
from lite_agent.core import (
    AssistantMessage,
    AssistantPart,
    CodecError,
    Delta,
    History,
    Image,
    Message,
    ModelRequest,
    ModelResponse,
    ModelSettings,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    ToolMessage,
    Usage,
    UserMessage,
    jsonable,
    repair_history,
)
from lite_agent.testing.conformance.kit import Case, Suite, show
from lite_agent.testing.conformance.staging import (
    AWKWARD_TEXT,
    Prop,
    add_close_rule,
    method,
    option,
)
from lite_agent.testing.fake import FakeProvider

SUITE = Suite(
    "codec",
    "`factory()` returns a `ToolCallCodec`. Option: `sole_argument`, if its form is one call to "
    "one tool with one string, as `CodeCodec`'s is: the name of that string.",
    ("sole_argument",),
)

_PROMPT = "Where do herons nest?"
_ANSWER = "They nest in tall trees, near water."
_USAGE = Usage(11, 7)
_MOST_REPAIRS = 100
_NOISE = (
    *("", " \n", "{", "}", "[]", "null", "42", '"text"', "{}", '{"name": 1}', '{"type": null}'),
    *("```", "```json\n{", "<", "</think>", "Action:", "\x00", "[" * 2_000),
)


def _sole(case: Case) -> str | None:
    argument: str | None = option(case, "sole_argument")
    return argument


def _call(case: Case, query: str = "herons and their nests", id: str = "call_1") -> ToolCall:
    sole = _sole(case)
    return ToolCall(id, "look_up", {sole: query} if sole else {"query": query, "limit": 3})


def _request(case: Case, *later: Message) -> ModelRequest:
    sole = _sole(case)
    kinds = {"query": "string", "limit": "integer", "filters": "object"}
    fields = {it: {"type": kind} for it, kind in ({sole: "string"} if sole else kinds).items()}
    look_up = Prop(
        "look_up", None, "Searches the almanac.", {"type": "object", "properties": fields}
    )
    return ModelRequest(
        messages=History([UserMessage.of(_PROMPT), *later]),
        system="Speak like a birdwatcher.",
        tools=[look_up] if sole else [look_up, Prop("tell_time")],
        settings=ModelSettings(max_tokens=321, temperature=0.25, extra={"metadata": {}}),
    )


def _turn(*calls: ToolCall, result: object = "In heronries.") -> list[Message]:
    return [AssistantMessage(calls), ToolMessage(tuple(it.result(result) for it in calls))]


def _encode(case: Case, codec: Any, request: ModelRequest) -> ModelRequest:
    case.step(f"codec.encode(request)  # with the messages {show(list(request.messages[1:]))}")
    encoded = method(case, codec, "encode")(request)
    if not isinstance(encoded, ModelRequest):
        case.fail("a ModelRequest", show(encoded))
    return encoded


def _sent(request: ModelRequest) -> list[object]:
    tools = [(it.name, it.description, jsonable(it.schema)) for it in request.tools]
    return [request.system, repr(tools), repr(request.settings), *map(repr, request.messages)]


def _written(case: Case, codec: Any, *later: Message) -> list[AssistantMessage]:
    """The replies among `later`, as the codec shows them to the model. Its examples are not."""
    base = _encode(case, codec, _request(case)).messages
    case.steps.pop()
    encoded = _encode(case, codec, _request(case, *later)).messages
    replies = [it for it in encoded if isinstance(it, AssistantMessage) and it not in base]
    if not replies:
        case.skip("it puts no reply in an assistant's message, so the kit cannot learn its form")
    return replies


def _written_call(case: Case, codec: Any, call: ToolCall | None = None) -> Sequence[AssistantPart]:
    return _written(case, codec, *_turn(call or _call(case)))[0].parts


def _written_answer(case: Case, codec: Any, text: str = _ANSWER) -> Sequence[AssistantPart]:
    return _written(case, codec, AssistantMessage((Text(text),)), UserMessage.of("Thanks."))[
        0
    ].parts


def _text(parts: Sequence[AssistantPart]) -> str:
    return AssistantMessage(tuple(parts)).text


def _deltas(parts: Sequence[AssistantPart], size: int | None) -> list[Delta]:
    deltas: list[Delta] = []
    calls = [it for it in parts if isinstance(it, ToolCall)]
    for part in parts:
        if isinstance(part, Text | Reasoning):
            kind, step = TextDelta if isinstance(part, Text) else ReasoningDelta, size or 10**9
            deltas += [kind(part.text[at : at + step]) for at in range(0, len(part.text), step)]
        elif isinstance(part, ToolCall):
            deltas.append(ToolCallDelta(calls.index(part), part.name, json.dumps(part.arguments)))
    return deltas


@dataclass(frozen=True, slots=True)
class _Read:
    """A decoded reply, and the text that the user was shown meanwhile."""

    response: ModelResponse
    shown: str

    @property
    def calls(self) -> list[tuple[str, object]]:
        return [(it.name, it.arguments) for it in self.response.message.calls if not it.malformed]

    @property
    def gist(self) -> tuple[object, ...]:
        return self.calls, self.response.message.text.strip(), self.shown.strip()


class _Reading:
    def __init__(self, case: Case, codec: Any) -> None:
        self._case, self._shown = case, list[Delta]()
        self.decoder = method(case, codec, "decoder")(_request(case), self._shown.append)

    def finish(self, parts: Sequence[AssistantPart], **more: Any) -> _Read:
        raw = ModelResponse(AssistantMessage(tuple(parts), "fake"), usage=_USAGE, **more)
        response = self.decoder.finish(raw)
        if not isinstance(response, ModelResponse):
            self._case.fail("a ModelResponse", show(response))
        return _Read(response, "".join(it.text for it in self._shown if isinstance(it, TextDelta)))


def _decode(
    case: Case, codec: Any, parts: Sequence[AssistantPart], size: int | None = None, **more: Any
) -> _Read:
    pieces = f"in pieces of {size}" if size else "whole"
    case.step(f"# feed, {pieces}, and finish: {show([getattr(it, 'text', it) for it in parts])}")
    reading = _Reading(case, codec)
    for delta in _deltas(parts, size):
        reading.decoder.feed(delta)
    return reading.finish(parts, **more)


def _decode_or_refuse(case: Case, codec: Any, text: str) -> _Read | None:
    try:
        return _decode(case, codec, [Text(text)] if text else [])
    except CodecError:
        return None


@SUITE.rule(
    "encode.complete",
    "The request still has the system prompt, the tools, the messages, and results with images.",
    hint="Add to `request.system`. If you take `tools` away, describe each, with its parameters.",
)
async def _complete(case: Case) -> None:
    image = Image("https://example.org/nest.png")
    request = _request(case, *_turn(_call(case), result=["In heronries.", image]))
    sent = str(_sent(_encode(case, await case.make(), request)))
    names = [sole] if (sole := _sole(case)) else ["look_up", "filters", "tell_time"]
    tools = ("Searches the almanac.", *names)
    for wanted in (request.system, _PROMPT, *tools, "their nests", "In heronries.", image.url):
        if wanted not in sent:
            case.fail(f"a request with {wanted!r} in it", show(sent))


@SUITE.rule(
    "encode.settings",
    "The caller's settings stay.",
    hint="Use `dataclasses.replace` on the request and on its settings, not a new one.",
)
async def _settings(case: Case) -> None:
    settings = _encode(case, await case.make(), _request(case)).settings
    case.equal((settings.max_tokens, settings.temperature), (321, 0.25), "max_tokens, temperature")


@SUITE.rule(
    "encode.paired",
    "The encoded history is valid: no call or result alone, and no blank message.",
    hint="If calls become text, so must results; and an empty result still needs some words.",
)
async def _paired(case: Case) -> None:
    codec, second = await case.make(), ToolCall("call_2", "tell_time")
    cut = ToolCall("call_3", "look_up", malformed='{"query": ')
    for later in (_turn(_call(case), second), _turn(_call(case), result=None), _turn(cut)):
        if faults := repair_history(_encode(case, codec, _request(case, *later)).messages)[1]:
            case.fail("a history that needs no repair", " ".join(faults))


@SUITE.rule(
    "encode.pure",
    "`encode` changes nothing that it is given, and gives the same each time.",
    hint="Copy what you change, and put no clock or random id in the prompt: it breaks the cache.",
)
async def _pure(case: Case) -> None:
    codec, request = await case.make(), _request(case, *_turn(_call(case)))
    before, first = _sent(request), _sent(_encode(case, codec, request))
    case.equal(_sent(request), before, "the given request afterwards")
    case.equal(_sent(_encode(case, codec, request)), first, "the second encoding")


@SUITE.rule(
    "decode.calls",
    "A call, as the codec itself writes it, is read as that call.",
    hint="The model imitates its earlier turns: write them in the form that the decoder reads.",
)
async def _calls(case: Case) -> None:
    codec, bare = await case.make(), [] if _sole(case) else [ToolCall("call_1", "tell_time")]
    for call in (_call(case), *bare):
        read = _decode(case, codec, _written_call(case, codec, call))
        case.equal(read.calls, [(call.name, call.arguments)], "the calls")


@SUITE.rule(
    "decode.arguments",
    "Arguments come through whole: nested, or with braces, quotes and line breaks in their text.",
    hint="Find the end of JSON with `JSONDecoder.raw_decode`, not with a regular expression.",
)
async def _arguments(case: Case) -> None:
    codec = await case.make()
    nested: dict[str, Any] = {"filters": {"years": [1, {"from": None}], "rare": False}}
    tried = [] if _sole(case) else [nested]
    tried += [{_sole(case) or "query": it} for it in ("a } b { c }} d", AWKWARD_TEXT)]
    for arguments in tried:
        parts = _written_call(case, codec, replace(_call(case), arguments=arguments))
        case.equal(_decode(case, codec, parts).calls, [("look_up", arguments)], "the calls")


@SUITE.rule(
    "decode.parallel",
    "Each call of a turn is read, in order.",
    hint="Read on after the first call; or write each call of a turn as a reply of its own.",
)
async def _parallel(case: Case) -> None:
    if _sole(case):
        case.not_offered("its form has one call")
    codec, calls = await case.make(), (_call(case), _call(case, "storks", "call_2"))
    replies = _written(case, codec, *_turn(*calls))
    read = [call for it in replies for call in _decode(case, codec, it.parts).calls]
    case.equal(read, [(it.name, it.arguments) for it in calls], "the calls")


@SUITE.rule(
    "decode.answer",
    "An answer is read as its text, with no call, even if it has ordinary JSON in it.",
    hint="Take for a call only what has your form, and keep every line of an answer.",
)
async def _answer(case: Case) -> None:
    codec = await case.make()
    for text in (_ANSWER, 'Two lines, "São Paulo"\nand 世界.', 'Her record is {"name": "Ada"}.'):
        read = _decode(case, codec, _written_answer(case, codec, text))
        case.equal(list(read.response.message.calls), [], "the calls")
        case.equal(read.response.message.text.strip(), text, "the text")


@SUITE.rule(
    "decode.kept",
    "The provider's usage, finish reason, origin and reasoning stay.",
    hint="Return `replace(response, message=replace(response.message, parts=...))`.",
)
async def _kept(case: Case) -> None:
    codec, thought = await case.make(), Reasoning("Let me see.", {"signature": "s"})
    for parts in (_written_call(case, codec), _written_answer(case, codec)):
        for reason in ("stop", "max_tokens"):
            try:
                kept = _decode(case, codec, [thought, *parts], finish_reason=reason).response
            except CodecError:
                if reason == "stop":
                    raise
                continue
            actual = (kept.usage, kept.finish_reason, kept.message.origin, kept.message.parts[:1])
            case.equal(actual, (_USAGE, reason, "fake", (thought,)), "what the provider said")


@SUITE.rule(
    "decode.cut",
    "A call that is cut off inside its arguments is never completed.",
    hint="Raise `CodecError`, or set the call's `malformed`. Do not repair JSON that has no end.",
)
async def _cut(case: Case) -> None:
    codec = await case.make()
    text = _text(_written_call(case, codec))
    if "their nests" not in text:
        case.not_offered("it does not write calls as text")
    for end in range(text.index("and their"), text.index("their nests") + len("their nests")):
        case.steps.clear()
        if (read := _decode_or_refuse(case, codec, text[:end])) and read.calls:
            case.fail("no call that can run", show(read.calls))


@SUITE.rule(
    "decode.error",
    "Whatever the model writes, the only error is `CodecError`.",
    hint="JSON may be no object, lack a key, or nest too deep: raise `CodecError(why, raw_text)`.",
)
async def _error(case: Case) -> None:
    codec = await case.make()
    text = _text(_written_call(case, codec))
    damaged = [text[:at] + rest for at in range(len(text)) for rest in ("", text[at + 1 :])]
    for noise in (*_NOISE, *damaged):
        case.steps.clear()
        _decode_or_refuse(case, codec, noise)


@SUITE.rule(
    "stream.text",
    "The text deltas add up to the decoded text, so none of the codec's own form is shown.",
    hint="Pass on only what will be in the reply's text. In `finish`, send what you held back.",
)
async def _streamed(case: Case) -> None:
    codec = await case.make()
    for parts in (_written_answer(case, codec), _written_call(case, codec)):
        read = _decode(case, codec, parts)
        case.equal(read.shown.strip(), read.response.message.text.strip(), "the text shown")


@SUITE.rule(
    "stream.split",
    "How the deltas are split changes neither the reply nor the text shown.",
    hint="A marker or an escape may be split over deltas: hold back what may be the start of one.",
)
async def _split(case: Case) -> None:
    codec = await case.make()
    for parts in (_written_answer(case, codec, AWKWARD_TEXT), _written_call(case, codec)):
        whole = _decode(case, codec, parts).gist
        for size in (1, 2, 3, 7, case.random.randint(8, 30)):
            case.equal(_decode(case, codec, parts, size).gist, whole, "calls, text, text shown")


@SUITE.rule(
    "stream.apart",
    "Replies that are read at the same time do not mix.",
    hint="One codec serves many runs: have `decoder` return a new object, with its own buffer.",
)
async def _apart(case: Case) -> None:
    codec = await case.make()
    replies = (_written_answer(case, codec), _written_call(case, codec))
    alone = [_decode(case, codec, parts, 5).gist for parts in replies]
    case.step("# the same two, with their deltas in turns")
    readings = [_Reading(case, codec) for _ in replies]
    for deltas in zip_longest(*(_deltas(parts, 5) for parts in replies)):
        for reading, delta in zip(readings, deltas, strict=True):
            if delta is not None:
                reading.decoder.feed(delta)
    together = [it.finish(parts).gist for it, parts in zip(readings, replies, strict=True)]
    case.equal(together, alone, "calls, text, text shown")


@SUITE.rule(
    "repair",
    f"`repair` gives words for the model, and gives up with None within {_MOST_REPAIRS} failures.",
    hint="The kernel asks again for as long as you give advice: return None once `failures` > 2.",
)
async def _repair(case: Case) -> None:
    repair = method(case, await case.make(), "repair")
    for failures in range(1, _MOST_REPAIRS + 1):
        case.steps.clear()
        case.step(f"codec.repair(CodecError('It is no JSON.', '{{oops'), {failures})")
        advice = repair(CodecError("It is no JSON.", "{oops"), failures)
        if advice is None:
            return
        if not isinstance(advice, str) or not advice.strip():
            case.fail("words, or None", show(advice))
    case.fail("None", "advice, still")


async def _converse(case: Case, codec: Any) -> None:
    ran = []

    async def look_up(_: object, arguments: object) -> str:
        ran.append(arguments)
        return "In heronries."

    script = [list(_written_call(case, codec)), list(_written_answer(case, codec))]
    tool = Prop("look_up", look_up, schema=_request(case).tools[0].schema)
    case.step(f"await Agent(FakeProvider({show(script)}), codec=codec, tools=...).send(...)")
    result = await Agent(FakeProvider(script), codec=codec, tools=[tool]).send(_PROMPT)
    case.equal(
        (ran, result.text.strip()), ([_call(case).arguments], _ANSWER), "the calls run, the answer"
    )


@SUITE.rule(
    "agent",
    "Under an agent, a model that writes its form calls a tool and then answers.",
    hint="Mend the rules above first. The request given to `encode` may be a `TurnRequest`.",
)
async def _agent(case: Case) -> None:
    await _converse(case, await case.make())


add_close_rule(SUITE, Case.make, _converse)
