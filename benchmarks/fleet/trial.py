"""One trial: drive the sessions, kill workers meanwhile, and compare the logs with the effects."""

import asyncio
import json
import os
import random
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

from temporalio.client import Client

from benchmarks.fleet.processes import Worker, cpu_seconds, idle_seconds
from benchmarks.fleet.progress import Progress
from benchmarks.fleet.shop import EFFECTS, shop
from lite_agent.integrations.temporal import Fleet
from lite_agent.strategies import PostgresCheckpointer


@dataclass
class Plan:
    sessions: int = 200
    workers: int = 3
    kills: int = 6
    late: float = 3.0
    seed: int = 0
    patience: float = 120.0


@dataclass
class Findings:
    seconds: float = 0
    idle: float = 0
    longest_silence: float = 0
    cpu: dict[str, float] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)


async def trial(plan: Plan, temporal, postgres, folder: Path) -> Findings:
    queue, url, ledger = uuid4().hex, postgres.fresh_url(), folder / "ledger"
    ledger.write_text("")
    store, found = PostgresCheckpointer(url), Findings()
    client = await Client.connect(temporal.address)
    fleet = Fleet(client, store, task_queue=queue, heartbeat_timeout=3 if plan.kills else 30)
    workers = [Worker(temporal.address, queue, url, str(ledger)) for _ in range(plan.workers)]
    approved_at: dict[str, float] = {}

    def cpu() -> dict[str, float]:
        return {
            "Temporal server": cpu_seconds(temporal.pid),
            **{f"worker {n}": it.cpu_seconds() for n, it in enumerate(workers, 1)},
            "PostgreSQL": cpu_seconds(postgres.pid, children=True),
            "client": cpu_seconds(os.getpid()),
        }

    async def session(id: str) -> None:
        waiting = await progress.answer(id, fleet.send("Order it.", session_id=id))
        await asyncio.sleep(random.Random(f"{plan.seed} {id}").uniform(0, plan.late))
        approved_at[id] = time.time()
        approvals = {it.id: True for it in waiting.pending}
        done = await progress.answer(id, fleet.decide(id, approvals))
        if (waiting.stop_reason, done.stop_reason, done.text) == ("suspended", "stop", "Ordered."):
            found.counts["sessions finished"] += 1
        else:
            found.faults.append(f"{id} gave {waiting}, then {done}")

    try:
        await asyncio.gather(*(it.start() for it in workers))
        before, idle, began = cpu(), idle_seconds(), time.monotonic()
        progress = Progress(plan.patience)
        try:
            async with progress.deadline, asyncio.TaskGroup() as tasks:
                killer = tasks.create_task(_kill(plan, workers, ledger, found))
                await asyncio.gather(*(session(f"s{n}") for n in range(plan.sessions)))
                killer.cancel()
        except TimeoutError:
            found.faults += await progress.stuck(client, fleet)
        found.longest_silence = progress.longest_silence
        found.seconds, found.idle = time.monotonic() - began, idle_seconds() - idle
        found.cpu = {name: used - before[name] for name, used in cpu().items()}
        if not progress.deadline.expired():
            await _audit(fleet, ledger, approved_at, found)
    finally:
        await asyncio.gather(*(it.kill() for it in workers))
        await store.aclose()
    return found


async def _kill(plan: Plan, workers: list[Worker], ledger: Path, found: Findings) -> None:
    """The moments are counts of effects, so that they fall amid work on a machine of any speed."""
    chance, effects = random.Random(plan.seed), plan.sessions * len(EFFECTS)
    async with asyncio.TaskGroup() as restarts:
        for moment in sorted(chance.randint(1, effects * 4 // 5) for _ in range(plan.kills)):
            while ledger.read_text().count("\n") < moment or not any(it.ready for it in workers):
                await asyncio.sleep(0.02)
            victim = chance.choice([it for it in workers if it.ready])
            await victim.kill()
            found.counts["workers killed"] += 1
            restarts.create_task(victim.start())


async def _audit(fleet: Fleet, ledger: Path, approved_at: dict[str, float], found: Findings):
    lines = [line.split() for line in ledger.read_text().splitlines()]
    effects = Counter((id, name) for id, name, _ in lines)
    found.counts["effects"] = len(lines)
    found.counts["effects repeated"] = len(lines) - len(effects)
    found.faults += [f"{id} ran {name} {n} times" for (id, name), n in effects.items() if n > 1]
    for id, name, at in lines:
        if name == "charge" and float(at) < approved_at[id]:
            found.faults.append(f"{id} was charged before its approval")
    for id in approved_at:
        state, log = await fleet.sessions.state(id), await fleet.sessions.export(id)
        kinds = Counter(json.loads(line).get("kind") for line in log.splitlines())
        found.counts["runs cut short"] += kinds["run_started"] - kinds["run_ended"]
        found.counts["bytes of log"] += len(log)
        results = [
            it for message in state.messages if message.role == "tool" for it in message.parts
        ]
        if kinds["prompted"] != 1 or tuple(it.name for it in results) != EFFECTS or state.running:
            found.faults.append(f"{id} has the wrong log: {dict(kinds)}")
        for result in results:
            if "outcome unknown" in result.text:
                found.counts["calls told as 'outcome unknown'"] += 1
            elif result.is_error or not effects[id, result.name]:
                found.faults.append(f"{id} lacks the effect of {result.name}: {result.text}")


async def without_temporal(sessions: int, postgres, folder: Path) -> float:
    """The CPU seconds of the same sessions in this process: the agent's share of a worker's."""

    async def session(id: str) -> None:
        waiting = await agent.send("Order it.", session_id=id)
        await agent.send(session_id=id, decisions={it.id: True for it in waiting.pending})

    async with shop(postgres.fresh_url(), folder / "alone") as agent:
        await session("warm-up")
        before = time.process_time()
        await asyncio.gather(*(session(f"s{n}") for n in range(sessions)))
        return time.process_time() - before
