"""Rules on what reaches the server."""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from lite_agent.core import (
    AssistantMessage,
    Document,
    Image,
    Message,
    ModelSettings,
    ProviderError,
    Text,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
)
from lite_agent.testing.conformance.provider import live
from lite_agent.testing.conformance.provider.bench import ProviderHarness, rule
from lite_agent.testing.conformance.provider.samples import answered, asking, reply, tools, weather
from lite_agent.testing.conformance.provider.sent import conversation, leaves, text_of
from lite_agent.testing.recording import request_form

_PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501
_PICTURE = Image.from_bytes(b64decode(_PNG), "image/png")
_PDF = Document.from_bytes(b"%PDF-1.4\n%\xfb\xff\xbe a page\n%%EOF", "application/pdf", "a.pdf")


def _expect(bench: ProviderHarness, body: Any, expected: Sequence[tuple[str, str]]) -> None:
    """Each text is in the body once, in this order, and under its role if the format is known."""
    known = bench.format != "other"
    pieces = [it[:2] for it in conversation(body)] if known else [("", text_of(body))]
    places = []
    for role, text in expected:
        found = [(index, *piece) for index, piece in enumerate(pieces) if text in piece[1]]
        count = sum(whole.count(text) for _, _, whole in found)
        bench.case.equal(count, 1, f"how often {text[:60]!r} is sent whole")
        index, sent_as, whole = found[0]
        bench.case.equal(sent_as or role, role, f"the role of {text[:60]!r}")
        places.append((index, whole.index(text), text[:20]))
    in_order = [text for _, _, text in sorted(places)]
    bench.case.equal(in_order, [text for _, _, text in places], "the order")


@rule("system", "The system prompt is sent whole, every turn.", hint="Send `request.system`.")
async def _system(bench: ProviderHarness) -> None:
    later = ("Hi.", AssistantMessage((Text("Hello."),)), "Go on.")
    for system, messages in (("Be brief.\n\n  Très bref.", ()), ("Be kind. " * 3000 + "!", later)):
        body = await bench.send(asking(*messages, system=system))
        _expect(bench, body, [("system", system)])


@rule(
    "history",
    "Every message is sent once and whole, in order, under its role.",
    hint="Send all the parts of all of `request.messages`. Shortening is a compactor's job.",
)
async def _history(bench: ProviderHarness) -> None:
    for turns in (1, 110):
        messages: list[Message] = []
        for turn in range(turns):
            answer = AssistantMessage((Text(f"Answer {turn}."),), "another-vendor")
            messages += [UserMessage.of(f"Question {turn}."), answer]
        long = "Naïve 日本語 🙂\n\n  " + "x" * 120_000 + "!"
        messages += [UserMessage.of(["First part.", long]), UserMessage.of("Note.", synthetic=True)]
        expected = [
            (it.role, part.text) for it in messages for part in it.parts if part.type == "text"
        ]
        _expect(bench, await bench.send(asking(*messages)), expected)


@rule(
    "tools",
    "Each tool is sent with its name, its description and its schema.",
    hint="Send this request's `tools`: they can change from turn to turn.",
)
async def _tools(bench: ProviderHarness) -> None:
    more = [deepcopy(tools()[0]) for _ in range(24)]
    for number, tool in enumerate(more):
        tool.name = f"tool_{number:02}"
        tool.description = f"Tool {number}.\n\n" + "Long. " * 99 + "!"
    for offered in (tools(), more):
        body = await bench.send(asking(tools=offered))
        text = text_of(body) + json.dumps(body)
        wanted = [word for tool in offered for word in (tool.name, tool.description)]
        wanted += ["options", "unit", "kelvin", "The name of a city."]
        bench.case.equal([word for word in wanted if word not in text], [], "what is left out")
        if bench.format != "other":
            bench.case.equal(len(body["tools"]), len(offered), "the number of tools")
            if ("required", "city") not in leaves(body["tools"]):
                bench.case.fail("the schema's `required`", "it is left out")


@rule(
    "tool-schemas",
    "What a schema keeps under `$defs` is sent, there or in place of each `$ref`.",
    hint="Send the whole schema, not chosen keys of it: a nested model's fields are in `$defs`.",
)
async def _tool_schemas(bench: ProviderHarness) -> None:
    tool = tools()[0]
    place = {"type": "object", "properties": {"postcode": {"type": "string", "enum": ["EC1A"]}}}
    tool.schema["$defs"] = {"Place": place}
    tool.schema["properties"]["near"] = {"type": "array", "items": {"$ref": "#/$defs/Place"}}
    sent = json.dumps(await bench.send(asking(tools=[tool])))
    lost = [word for word in ("near", "postcode", "EC1A") if word not in sent]
    bench.case.equal(lost, [], "what is left out")


@rule(
    "no-tools",
    "A request without tools has no `tools` and no `tool_choice`.",
    hint="Leave the fields out: vendors refuse an empty list.",
)
async def _no_tools(bench: ProviderHarness) -> None:
    await bench.send(asking())
    if "get_weather" in text_of(await bench.send(asking(tools=()))):
        bench.case.fail("no tool", "those of the request before")


@rule(
    "results",
    "Calls go back with their ids and arguments, each followed by its own result.",
    hint="Send every result of a ToolMessage, whole, with the id of its call.",
    live=live.results,
)
async def _results(bench: ProviderHarness) -> None:
    ids = ["call_AbC123", "call_xYz789"]
    item = reply("Let me look.", weather("Paris", ids[0]), weather("Rome", ids[1]))
    message, _ = answered((await bench.ask(item)).message)
    assert isinstance(message, AssistantMessage)
    has_ids, (paris, rome) = ids[0].encode() in bench.wire, message.calls
    long = "Rain " + "x" * 120_000 + "!"
    results = ToolMessage((paris.result("Sunny"), rome.result([Text(long), Text("Windy")])))
    body = await bench.send(asking("Hello.", message, results, "And then?"))
    calls = [("assistant", "Let me look."), ("call", "Paris"), ("call", "Rome")]
    after = [("result", "Sunny"), ("result", long), ("result", "Windy"), ("user", "And then?")]
    _expect(bench, body, calls + after)
    if bench.format != "other":
        said = conversation(body)
        for role, words in (("call", ("Paris", "Rome")), ("result", ("Sunny", "Rain"))):
            sent = [it.id for word in words for it in said if it.role == role and word in it.text]
            bench.case.equal(sent, ids, f"the ids of the {role}s")
    elif has_ids and ids[0] not in text_of(body):
        bench.case.fail(f"the vendor's id {ids[0]!r} goes back", "it is left out")


@rule(
    "arguments-returned",
    "A call's arguments go back as the same JSON: quotes, nesting, `true` and `null` too.",
    hint="Send the object, or `json.dumps(dict(call.arguments))`: `str()` does not write JSON.",
)
async def _arguments_returned(bench: ProviderHarness) -> None:
    arguments = {"city": 'L\'Aquila "è" \\\n', "options": {"days": [0, 2.5, True, None], "a": ""}}
    call = ToolCall("call_1", "get_weather", arguments)
    body = await bench.send(asking("Hello.", *answered(AssistantMessage((call,)))))
    if bench.format == "other":
        if "Aquila" not in text_of(body):
            bench.case.fail("the call's arguments", "they are left out")
        return
    sent = [it.text for it in conversation(body) if it.role == "call"]
    bench.case.equal(sent, [f"get_weather {json.dumps(arguments, sort_keys=True)}"], "the calls")


@rule(
    "error-results",
    "The model can tell an error result from a good one.",
    hint="Set the format's flag for `is_error`, or begin the text with 'Error:'.",
)
async def _error_results(bench: ProviderHarness) -> None:
    call, bodies = weather("Paris"), []
    for result in (call.result("No such city."), call.error("No such city.")):
        history = ("Hello.", AssistantMessage((call,)), ToolMessage((result,)))
        bodies.append(await bench.send(asking(*history)))
        _expect(bench, bodies[-1], [("result", "No such city.")])
    if bodies[0] == bodies[1]:
        bench.case.fail("a request that shows `is_error`", "the same request as without it")


@rule(
    "foreign-ids",
    "Call ids that the vendor would refuse are mapped, the same way each time.",
    hint="Use map_call_ids.",
)
async def _foreign_ids(bench: ProviderHarness) -> None:
    ids = ["functions.search:0", "functions.search.0", "x" * 70 + "1", "x" * 70 + "2"]
    calls = tuple(weather(f"City{number}", id) for number, id in enumerate(ids))
    history = answered(AssistantMessage(calls, "another-vendor"))
    first, second = [_lasting(await bench.send(asking("Hi.", *history))) for _ in range(2)]
    if first != second:
        bench.case.fail("the same messages both times", "they differ")


@rule(
    "stable",
    "The same request is sent the same way again, so that the vendor's cache holds.",
    hint="Keep clocks, random ids and the order of sets out of the prompt.",
)
async def _stable(bench: ProviderHarness) -> None:
    history = answered(AssistantMessage((weather("Paris"),)))
    first, *later = [
        _lasting(await bench.send(asking("Hi.", *history, system="Be brief."))) for _ in range(3)
    ]
    for again in later:
        bench.case.equal(again, first, "the prompt")


@rule(
    "empty-content",
    "Empty results, blank text, malformed calls and lone surrogates make a valid request.",
    hint="Leave blank text out; send '(no output)', `{}` and U+FFFD in place of the others.",
)
async def _empty_content(bench: ProviderHarness) -> None:
    call, cut = weather("Paris"), ToolCall("call_cut", "get_weather", malformed='{"city": "Pa')
    turns: list[tuple[tuple[Any, ...], ToolResult]] = [
        ((call,), call.result(None)),
        ((call,), ToolResult(call.id, call.name, (), is_error=True)),
        ((Text(""), Text(" \n"), call), call.result("Sunny")),
        ((cut,), cut.error("The arguments were cut.")),
        ((call,), call.result("half \ud83d a pair")),
    ]
    for parts, result in turns:
        await bench.send(asking("Hello.", AssistantMessage(parts), ToolMessage((result,))))


@rule(
    "settings",
    "`max_tokens`, `temperature`, `top_p` and `stop` are sent when they are set, also as 0, "
    "and only then. Refusing one with an error, or naming it in `adjustments`, is allowed.",
    hint="Test with `is not None`, and keep no setting from one call to the next.",
)
async def _settings(bench: ProviderHarness) -> None:
    body = await bench.send(asking())
    plain = [*leaves(body)]
    unasked = [name for name in ("temperature", "top_p", "stop") if body.get(name) is not None]
    bench.case.equal(unasked, [], "the settings that are sent though they are not set")
    values = [("max_tokens", 4321), ("temperature", 0.375), ("temperature", 0.0), ("top_p", 0.625)]
    for name, value in [*values, ("stop", "HALT!")]:
        request = asking(settings=ModelSettings(**{name: value}))  # type: ignore[arg-type]
        body = await bench.send(request, optional=name)
        if name == "stop" and bench.format == "openai-responses":
            continue  # the API has none
        if name in bench.adjustments:
            continue
        new = [leaf[1] for leaf in leaves(body) if leaf not in plain]
        if value not in new and (name, value) not in leaves(body):
            bench.case.fail(f"{name}={value!r} in the request", "it is left out")
    again = [value for _, value in leaves(await bench.send(asking()))]
    kept = [value for value in (4321, 0.375, 0.625, "HALT!") if value in again]
    bench.case.equal(kept, [], "the settings of earlier calls that are sent again")


@rule(
    "tool-choice",
    "`tool_choice` is sent. Refusing it with an error, or naming it in `adjustments`, is allowed.",
    hint='Translate "none", "required" and the name of a tool.',
)
async def _tool_choice(bench: ProviderHarness) -> None:
    bodies: dict[str, Any] = {}
    for choice in ("auto", "none", "required", "get_weather"):
        request = asking(settings=ModelSettings(tool_choice=choice))
        body = await bench.send(request, optional="tool_choice")
        if "tool_choice" in bench.adjustments:
            continue
        if same := [other for other in bodies if bodies[other] == body]:
            bench.case.fail(f"a request that shows {choice!r}", f"the same as for {same[0]!r}")
        bodies[choice] = body


@rule(
    "extra",
    "`settings.extra` is merged into the body. Refusing it with an error is allowed.",
    hint="Merge it last, into a copy.",
)
async def _extra(bench: ProviderHarness) -> None:
    request = asking(settings=ModelSettings(extra={"metadata": {"user_id": "user-4711"}}))
    if ("user_id", "user-4711") not in leaves(await bench.send(request, optional="extra")):
        bench.case.fail("metadata.user_id in the request", "it is left out")


@rule(
    "images",
    "Optional: images are sent, from a prompt and from a result. One that is sent is intact.",
    hint="Send `Image.inline`. Where a result takes only text, add a user message after it.",
)
async def _images(bench: ProviderHarness) -> None:
    await _media(bench, _PICTURE)
    call = weather("Paris")
    result = ToolMessage((call.result([Text("A map."), _PICTURE]),))
    request = asking("Hello.", AssistantMessage((call,)), result)
    if _PNG not in text_of(await bench.send(request, optional="images in results")):
        bench.case.not_offered("it sends the images of prompts, but not those of results")


@rule(
    "documents",
    "Optional: PDF files are sent. One that is sent is intact.",
    hint="Send `Document.inline`.",
)
async def _documents(bench: ProviderHarness) -> None:
    await _media(bench, _PDF)


@rule(
    "request-unchanged",
    "The request is not changed, nor anything that it holds.",
    hint="Copy a schema, arguments, `vendor` or `extra` before adding to it.",
)
async def _request_unchanged(bench: ProviderHarness) -> None:
    own = (await bench.ask(["Let me look.", weather("Paris")])).message
    for item in ("Hello.", ProviderError("Refused.")):
        request = asking("Hello.", *answered(own), system="Be brief.")
        request = replace(request, settings=ModelSettings(extra={"metadata": {"user_id": "u"}}))
        before = request_form(request)
        bench.will(item)
        await bench.call(request)
        for name, after in request_form(request).items():
            old, new = [*leaves(before[name])], [*leaves(after)]
            if after != before[name]:
                change = [leaf for leaf in old + new if leaf not in old or leaf not in new]
                bench.case.fail(f"`{name}` as it was", f"it changed: {change or after}")


async def _media(bench: ProviderHarness, media: Image | Document) -> None:
    assert media.inline
    (kind, data), prompt = media.inline, UserMessage.of(["Look at this.", media])
    body = await bench.send(asking(prompt), optional=f"{media.type}s")
    _expect(bench, body, [("user", "Look at this.")])
    text = text_of(body)
    if (
        data[:8] not in text
        and f"data:{kind}" not in text
        and ("media_type", kind) not in leaves(body)
    ):
        bench.case.not_offered(f"it leaves {media.type}s out")
    if data not in text or kind not in text:
        bench.case.fail(f"the {media.type}'s bytes and its type, {kind}", "one of them has changed")


def _lasting(body: Any) -> str:
    """The fields that make up the prompt, at any depth. Others may hold a request's id."""
    prompt = {}
    for key, value in body.items():
        if isinstance(value, list) or key.startswith(("system", "instructions")):
            prompt[key] = value
        elif isinstance(value, dict) and key != "metadata":
            prompt[key] = json.loads(_lasting(value))
    return json.dumps(prompt)
