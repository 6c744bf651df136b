import errno
import json
import os
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from lite_agent import ConfigError, ProviderError, StorageError, ToolContext
from lite_agent.core import Approve
from lite_agent.middleware import Audit, AuditLog, Permission
from lite_agent.strategies import MemoryCheckpointer, Policy
from lite_agent.strategies.checkpointers import disk
from lite_agent.testing import call
from tests.support import abort_at, add, hang, recorder, scripted, watch

ORDERS = pytest.mark.parametrize("order", [1, -1], ids=["inside", "outside"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "logs" / "audit.jsonl"


def types(path):
    return [record["type"] for record in AuditLog(path).query()]


def on_sync(monkeypatch, hook):
    """Call `hook` in place of each wait for the disk."""
    monkeypatch.setattr(disk, "sync", lambda descriptor: hook())


def disk_full():
    raise OSError(errno.ENOSPC, "No space left on device")


async def test_the_environments_secrets_are_not_recorded(path, monkeypatch):
    def settings() -> str:
        return "Using plain-looking-value, p%40ss%2Fword-2 and short in eu-central-1."

    monkeypatch.setenv("SHOP_API_KEY", "plain-looking-value")
    agent = scripted(call("settings"), "Done.", tools=[settings], middleware=[Audit(path)])
    for name, value in {"DB_PASS": "p@ss/word-2", "A_KEY": "short", "AT": "eu-central-1"}.items():
        monkeypatch.setenv(name, value)
    assert (await agent.send("Go")).messages[-2].text == settings()
    assert "Using [redacted], [redacted] and short in eu-central-1." in path.read_text()
    assert "plain-looking" not in path.read_text() and AuditLog(path).verify()


def one_run(path, **options):
    anyio.run(scripted("Hello.", middleware=[Audit(path, **options)]).send, "Hi")


@pytest.mark.parametrize("deltas", [False, True])
async def test_a_run_ends_with_its_prompt_and_events_written(path, deltas):
    audit = Audit(path, key="the key", deltas=deltas)
    agent = scripted([call("add", a=1, b=2)], "Three.", tools=[add], middleware=[audit])
    async with agent.run("Add.", session_id="s") as run:
        events = [event.type async for event in run]
    prompt, *records = AuditLog(path).query()

    assert (prompt["type"], prompt["data"]["message"]["parts"][0]["text"]) == ("prompt", "Add.")
    assert [it["type"] for it in records if it["type"] != "tool_attempt"] == [
        it for it in events if deltas or not it.endswith("_delta")
    ]
    assert "text_delta" in events
    assert {(it["session_id"], it["run_id"]) for it in records} == {("s", prompt["run_id"])}
    assert AuditLog(path, key="the key").verify()


async def test_a_failed_and_an_aborted_run_end_on_record(path):
    with pytest.raises(ProviderError):
        await scripted(ProviderError("No."), middleware=[Audit(path)]).send("Hi")
    assert types(path)[-1] == "error"

    agent = scripted([call("hang")], tools=[hang], middleware=[Audit(path)])
    await watch(agent, "Hi", on=abort_at("tool_call_start"))
    assert list(AuditLog(path).query())[-1]["data"]["stop_reason"] == "aborted"


@ORDERS
@pytest.mark.parametrize("effect", ["allow", "ask"])
async def test_the_call_and_its_decision_are_synced_before_the_tool_runs(
    path, monkeypatch, order, effect
):
    synced, seen = [], []

    def slowly():
        threading.Event().wait(0.005)
        synced[:] = types(path)

    async def look() -> None:
        seen.extend(synced)

    on_sync(monkeypatch, slowly)
    gate = Permission(Policy(default=effect), handler=lambda ctx, pending: True)
    layers = [gate, Audit(path)][::order]
    await scripted([call("look")], "Done.", tools=[look], middleware=layers).send("Hi")

    assert {"prompt", "tool_use", "tool_attempt", "permission_decision"} <= set(seen)
    assert ("approval_resolved" in seen) == (effect == "ask")


@ORDERS
async def test_no_tool_runs_if_its_decision_cannot_be_written(path, monkeypatch, order):
    effect, effects = recorder()
    on_sync(monkeypatch, lambda: "permission_decision" in types(path) and disk_full())
    layers = [Permission(Policy(default="allow")), Audit(path)][::order]
    agent = scripted([call("effect"), call("effect")], "Done.", tools=[effect], middleware=layers)

    with pytest.raises(StorageError, match=r"audit\.jsonl cannot be written.*No space left"):
        await agent.send("Hi")
    assert effects == []


async def test_the_loop_runs_while_a_call_waits_for_the_disk(path, monkeypatch):
    effect, effects = recorder()
    stuck, free = threading.Event(), threading.Event()

    def stick():
        if "tool_attempt" in types(path):
            stuck.set()
            free.wait(5)

    on_sync(monkeypatch, stick)
    layers = [Permission(Policy(default="allow")), Audit(path)]
    async with scripted([call("effect")], "Ok.", tools=[effect], middleware=layers).run(
        "Hi"
    ) as run:
        await anyio.to_thread.run_sync(stuck.wait, 5)
        await anyio.wait_all_tasks_blocked()
        assert effects == []
        free.set()
        await run.result()
    assert len(effects) == 1


async def test_a_disk_that_hangs_fails_the_run(path, monkeypatch):
    free = threading.Event()
    on_sync(monkeypatch, lambda: free.wait(5))
    with pytest.raises(StorageError, match=r"no answer within 0\.02 s"):
        await scripted("Hello.", middleware=[Audit(path, timeout=0.02)]).send("Hi")
    free.set()


async def test_a_loss_of_records_is_itself_recorded(path):
    agent = scripted("Hello.", middleware=[Audit(path)])
    path.parent.write_text("a file, where the folder should be")
    with pytest.raises(StorageError):
        await agent.send("Hi")

    path.parent.unlink()
    assert (await agent.send("Hi")).text == "Hello."
    lost = next(AuditLog(path).query())
    assert lost["type"] == "records_lost"
    assert lost["data"]["at_most"] >= 1


async def test_who_decided_is_recorded_across_a_suspension(path):
    layers = [Permission(Policy()), Audit(path)]
    script = [call("add", a=1, b=2)], "Three."
    agent = scripted(*script, tools=[add], middleware=layers, checkpointer=MemoryCheckpointer())
    waiting = await agent.send("Add.", session_id="s")
    await agent.send(session_id="s", decisions={waiting.pending[0].id: Approve(by="ada")})

    asked, decided = AuditLog(path).query(type="approval_*", tool="add")
    assert decided["by"] == "ada"
    assert asked["run_id"] != decided["run_id"]


async def test_the_calls_of_subagents_and_tools_are_written_first_too(path):
    seen = []

    async def look() -> None:
        seen.extend((it["type"], bool(it["agent_id"])) for it in AuditLog(path).query(tool="look"))

    async def outer(ctx: ToolContext) -> None:
        await ctx.call("look")

    gate = Permission(Policy(default="allow"))
    child = scripted([call("outer")], "Seen.", tools=[outer, look], middleware=[gate])
    tools = [child.as_tool("child", "Looks.")]
    agent = scripted([call("child", prompt="Go.")], "Ok.", tools=tools, middleware=[Audit(path)])
    await agent.send("Hi")
    assert {("tool_use", True), ("permission_decision", True)} <= set(seen)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
def test_rotation_keeps_the_chain_in_private_files(path):
    one_run(path, max_bytes=900)
    one_run(path, max_bytes=900)
    files = list(path.parent.iterdir())

    assert len(files) > 3
    assert {stat.S_IMODE(it.stat().st_mode) for it in files} == {0o600}
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    assert AuditLog(path).verify().head == AuditLog(path).head()
    assert types(path).count("done") == 2


WORKER = """
import sys, anyio
from lite_agent import Agent
from lite_agent.middleware import Audit
from lite_agent.testing import FakeProvider

agent = Agent(FakeProvider(["Hello."] * 5), middleware=[Audit(sys.argv[1], max_bytes=5000)])
print(flush=True)
input()
for _ in range(5):
    anyio.run(agent.send, "Hi")
"""


def test_runs_threads_and_processes_make_one_chain(path):
    shared = Audit(path, max_bytes=5000)

    async def together(audit):
        async with anyio.create_task_group() as tasks:
            for _ in range(5):
                tasks.start_soon(scripted("Hello.", middleware=[audit]).send, "Hi")

    command = [sys.executable, "-c", WORKER, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        other.stdin.write(b"\n")
        other.stdin.flush()
        with ThreadPoolExecutor() as pool:
            audits = [shared, shared, Audit(path, max_bytes=5000)]
            list(pool.map(lambda audit: anyio.run(together, audit), audits))

    assert other.returncode == 0
    assert AuditLog(path).verify()
    assert len({it["run_id"] for it in AuditLog(path).query(type="done")}) == 20


@pytest.mark.parametrize("torn", [b"{", b'{"v":1,"n":8,"file":1,"x":"' + b"y" * 70_000, b"\0" * 99])
def test_a_torn_last_line_is_recovered_and_recorded(path, torn):
    one_run(path)
    head = AuditLog(path).head()
    path.write_bytes(path.read_bytes() + torn)
    assert "unfinished line" in str(AuditLog(path).verify(head=head))
    assert AuditLog(path).head() == head

    one_run(path)
    (recovered,) = AuditLog(path).query(type="log_recovered")
    assert recovered["data"]["torn"].encode() == torn
    assert AuditLog(path).verify(head=head)


def test_a_record_that_lacks_only_its_newline_is_kept(path):
    one_run(path)
    once = types(path)
    path.write_bytes(path.read_bytes()[:-1])
    one_run(path)
    assert types(path) == once * 2
    assert AuditLog(path).verify()


@pytest.mark.parametrize(
    ("first", "second", "change", "cause"),
    [
        ("k1", None, bytes, "begun with a key"),
        (None, "k1", bytes, "begun without a key"),
        ("k1", "k2", bytes, "another key"),
        (None, None, lambda log: log.replace(b"Hello", b"Howdy"), "was edited"),
        (None, None, lambda log: b"my notes", "not an audit record"),
    ],
)
def test_what_cannot_be_built_upon_is_refused_and_left_alone(path, first, second, change, cause):
    one_run(path, key=first)
    path.write_bytes(before := change(path.read_bytes()))
    with pytest.raises(StorageError, match=cause):
        one_run(path, key=second)
    assert path.read_bytes() == before


async def test_secrets_reach_the_tool_and_not_the_log(path):
    got = []

    async def login(password: str, note: str) -> str:
        got.append(password)
        return f"{note} opensesame, signing-key"

    audit = Audit(path, key="signing-key", redact_values=["opensesame"])
    script = [call("login", password="hunter2", note="ghp_" + "a" * 36)], "In."
    await scripted(*script, tools=[login], middleware=[audit]).send("Say opensesame.")

    assert got == ["hunter2"]
    text = path.read_text()
    assert [it for it in ("hunter2", "ghp_", "opensesame", "signing-key") if it in text] == []
    assert json.loads(text.splitlines()[-1])["data"]["usage"]["input_tokens"] > 0


@pytest.mark.parametrize(
    "options",
    [
        {"path": ""},
        {"path": "."},
        {"path": "s3://bucket/audit.jsonl"},
        {"path": "a\0b"},
        {"key": " "},
        {"key": 7},
        {"max_bytes": 0},
        {"timeout": float("nan")},
        {"redact_values": "one string"},
        {"redact_values": [None]},
        {"redact_keys": ["-"]},
        {"redact_patterns": ["("]},
        {"redact_patterns": [b"bytes"]},
    ],
)
def test_bad_options_are_refused(path, options):
    with pytest.raises(ConfigError):
        Audit(**{"path": path, **options})
