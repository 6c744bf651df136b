import json
from pathlib import Path

import anyio
import pytest

from lite_agent import Agent, ProviderError
from lite_agent.core import (
    AssistantMessage,
    ConfigError,
    History,
    ModelRequest,
    ModelResponse,
    Reasoning,
    Text,
    TextDelta,
    ToolCallDelta,
    UserMessage,
)
from lite_agent.middleware import Retry
from lite_agent.strategies import AnthropicProvider
from lite_agent.testing import (
    FakeProvider,
    Fault,
    RecordingProvider,
    ReplayError,
    ReplayProvider,
    ScriptedServer,
    call,
)

GOLDEN = Path(__file__).parents[1] / "golden" / "recording-v1.jsonl"
BUSY = ProviderError("Busy.", "overloaded", status=529, retry_after=0.0)
SCRIPT = [
    ["Let me", BUSY],
    [Reasoning("A sum.", {"signature": "abc"}), call("add", a=2, b=3)],
    "It is 5 \u2028 é.",
]


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.fixture
def path(tmp_path):
    return tmp_path / "recordings" / "run.jsonl"


async def story(model, prompt="What is 2 + 3?", system="Be brief.", tools=(add,)):
    agent = Agent(model, system=system, tools=tools, middleware=[Retry(base_delay=0)])
    async with agent, agent.run(prompt) as run:
        kinds = ("text_delta", "reasoning_delta", "tool_call_delta", "model_call_end")
        seen = [json.loads(it.to_json()) | {"time": 0} async for it in run if it.type in kinds]
        result = await run.result()
    return seen, list(result.messages), result.usage


def asking(text):
    return ModelRequest(messages=History([UserMessage.of(text)]))


async def test_a_run_over_the_wire_replays_with_its_deltas_errors_and_signatures(path):
    script = [Fault("One two three four", "drop"), [Reasoning("Hm."), call("add", a=2, b=3)], "5"]
    with ScriptedServer(script) as server:
        real = await story(RecordingProvider(AnthropicProvider("c", base_url=server.url), path))
    replay = ReplayProvider(path)
    assert replay.remaining == 3
    assert await story(replay) == real
    assert (replay.remaining, replay.model) == (0, "c")


async def test_the_golden_file_is_what_is_written_and_replays(path):
    real = await story(RecordingProvider(FakeProvider(SCRIPT), path))
    assert path.read_bytes() == GOLDEN.read_bytes()
    assert await story(ReplayProvider(GOLDEN)) == real


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\n\n")])
async def test_a_file_that_an_editor_saved_replays(encoding, end, tmp_path):
    saved = tmp_path / "saved.jsonl"
    saved.write_bytes(GOLDEN.read_text("utf-8").replace("\n", end).encode(encoding))
    assert await story(ReplayProvider(saved)) == await story(ReplayProvider(GOLDEN))


async def test_a_departure_shows_what_changed_and_nothing_far_from_it():
    with pytest.raises(ReplayError) as raised:
        await story(ReplayProvider(GOLDEN), system="Be kind.")
    lines = str(raised.value).splitlines()
    assert lines[0].endswith("recording-v1.jsonl, line 2:")
    assert [it for it in lines[3:] if it[0] in "+-"] == [
        "-system: 'Be brief.'",
        "+system: 'Be kind.'",
    ]
    assert "2 + 3" not in str(raised.value)


async def test_ignored_text_may_differ_and_a_spent_recording_says_so():
    replay = ReplayProvider(GOLDEN, ignore=[r"brief|kind"])
    await story(replay, system="Be kind.")
    with pytest.raises(ReplayError, match=r"(?s)has been played.*2 \+ 3"):
        await story(replay)


async def test_no_secret_is_written_even_across_deltas_and_the_run_replays(path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "from-the-environment")
    shaped, phrase = "sk-" + "a1" * 20, "correct horse battery"

    def login(password: str) -> str:
        """Log in."""
        return f"Welcome, {shaped} from-the-environment"

    script = [
        call("login", password="hunter2"),
        f"It is {phrase}.",
        ProviderError("bad k3y", "auth"),
    ]
    recorder = RecordingProvider(FakeProvider(script), path, redact_values=[phrase])
    await story(recorder, f"Use {phrase}", tools=[login])
    with pytest.raises(ProviderError, match="k3y"):
        await story(recorder)
    for secret in ("from-the-environment", "a1a1", "horse", "hunter2", "k3y"):
        assert secret not in path.read_text()
    replay = ReplayProvider(path, redact_values=[phrase])
    seen, messages, _ = await story(replay, f"Use {phrase}", tools=[login])
    assert "".join(it.get("text", "") for it in seen) == messages[-1].text == "It is [redacted]."


async def test_a_call_whose_deltas_are_joined_to_hide_a_secret_keeps_its_name(path):
    class NamesACallOnce:
        model = "m"

        async def complete(self, request, sink):
            sink(ToolCallDelta(0, "login", '{"password": "hun'))
            sink(ToolCallDelta(0, "", 'ter2"}'))
            raise BUSY

    deltas = []
    for make in (lambda: RecordingProvider(NamesACallOnce(), path), lambda: ReplayProvider(path)):
        with pytest.raises(ProviderError):
            await make().complete(asking("a"), deltas.append)
    assert (deltas[-1].name, deltas[-1].arguments) == ("login", '{"password": "[redacted]"}')


async def test_concurrent_calls_are_matched_by_their_requests(path):
    recorder = RecordingProvider(FakeProvider([lambda it: it.messages[0].text * 2] * 5), path)
    async with anyio.create_task_group() as tasks:
        for text in "abcde":
            tasks.start_soon(recorder.complete, asking(text), [].append)
    replay = ReplayProvider(path)
    for text in "dbeac":
        assert (await replay.complete(asking(text), [].append)).message.text == text * 2


async def test_a_cancelled_call_replays_its_deltas_and_waits_for_the_cancel(path):
    class Hanging:
        model = "m"

        async def complete(self, request, sink):
            sink(TextDelta("So"))
            await anyio.sleep_forever()

    for make in (lambda: RecordingProvider(Hanging(), path), lambda: ReplayProvider(path)):
        with anyio.CancelScope() as scope:
            await make().complete(asking("a"), lambda delta: scope.cancel(delta.text))
        assert scope.cancelled_caught


def test_a_file_grows_with_its_conversation(path):
    script = [*[call("add", a=1, b=1)] * 20, "Done."]
    Agent(RecordingProvider(FakeProvider(script), path), tools=[add]).send_sync("A long prompt")
    assert path.read_text().count("A long prompt") == path.read_text().count("Add two") == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"version": 1', '"version": 2'), "line 1.*upgrade"),
        (lambda text: text[:-20], "line 4"),
        (lambda text: "\n".join(text.split("\n")[::3]), "line 2.*a line that is missing"),
        (lambda text: text.replace('"deltas"', '"other"'), "'deltas' is missing"),
        (lambda text: "[]", "not the start of a recording"),
        (lambda text: "", "empty"),
    ],
)
def test_a_damaged_file_is_refused_with_the_place(change, message, tmp_path):
    (tmp_path / "bad").write_text(change(GOLDEN.read_text("utf-8")), "utf-8")
    with pytest.raises(ConfigError, match=message):
        ReplayProvider(tmp_path / "bad")


def test_a_recorder_replaces_only_a_recording(path, tmp_path):
    for answer in ("First.", "Second."):
        Agent(RecordingProvider(FakeProvider([answer]), path)).send_sync("Hi")
    assert Agent(ReplayProvider(path)).send_sync("Hi").text == "Second."
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ConfigError, match="would be lost"):
        RecordingProvider(FakeProvider(), tmp_path / "notes")


async def test_all_that_a_provider_says_of_a_reply_is_replayed(path):
    message = AssistantMessage((Text("Hm.", commentary=True), Text("No.")))
    details = {"type": "refusal", "category": "cyber"}
    response = ModelResponse(message, "refusal", stop_details=details, adjustments=("No top_p.",))
    script = [response, ProviderError("Flagged.", content_policy=True)]
    for build in (
        lambda: RecordingProvider(FakeProvider(script), path),
        lambda: ReplayProvider(path),
    ):
        model = build()
        assert await model.complete(asking("a"), lambda delta: None) == response
        with pytest.raises(ProviderError) as caught:
            await model.complete(asking("b"), lambda delta: None)
        assert caught.value.content_policy
