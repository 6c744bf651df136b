import random
import shutil
from contextlib import suppress

import pytest

from lite_agent.sdk.tasks import TaskChange, TaskError
from lite_agent.sdk.tasks.rules import check_dependencies

BASE = {"a.txt": b"1\n2\n3\n", "b.bin": b"\0", "d/c.txt": b"\xef\xbb\xbf1\r\n2\r\n"}
SEEDS = [1, *(pytest.param(it, marks=pytest.mark.slow) for it in (5, 9, 11))]


def change_a_file(place, chance, mark):
    name = chance.choice(sorted({*place.files, *BASE, "d", "new"}))
    path, roll = place.path / name, chance.random()
    if path.is_dir():
        shutil.rmtree(path)
    with suppress(FileExistsError, NotADirectoryError):
        if roll < 0.2 and path.exists():
            path.unlink()
        elif roll < 0.35:
            place.write({name: b"\0" + mark})
        else:
            lines = place.files.get(name, b"").splitlines(keepends=True)
            at = chance.randint(0, len(lines))
            lines[at : at + chance.randint(0, 1)] = [mark + b"\n"]
            place.write({name: b"".join(lines)})


async def change_a_task(place, chance, mark):
    ids = [it.id for it in await place.tasks.read()]
    changes = [TaskChange(add_blocked_by=(it,)) for it in ids]
    changes += [TaskChange(remove_blocked_by=(chance.choice(ids),)), TaskChange(subject=mark)]
    changes += [TaskChange(status=chance.choice(["completed", "cancelled", "pending"]))]
    with suppress(TaskError):
        await place.tasks.update(chance.choice(ids), chance.choice(changes))


@pytest.mark.parametrize("seed", SEEDS)
async def test_any_order_of_merging_gives_one_result_and_loses_no_last_edit(places, seed):
    chance = random.Random(seed)
    team = await places(3, BASE)
    for place in team:
        await place.tasks.create("Task", "", ())
    for place in team:
        await place.take(*team)
    for step in range(24):
        place = chance.choice(team)
        change_a_file(place, chance, b"<%d>" % step)
        await change_a_task(place, chance, str(step))
        if chance.random() < 0.3:
            assert (await place.take(chance.choice(team))).skipped == ()
    for number, place in enumerate(team):
        name = chance.choice(sorted(place.files) or ["new"])
        place.write({name: place.files.get(name, b"") + b"<last of %d>\n" % number})

    exports = [await it.replica.export() for it in team]
    everyone = [*team, *await places(1)]
    for place in everyone:
        for export in [*chance.sample(exports, 3), chance.choice(exports)]:
            assert (await place.replica.merge(export)).skipped == ()

    files, tasks = team[0].files, await team[0].tasks.read()
    assert [(it.files, await it.tasks.read()) for it in everyone] == [(files, tasks)] * 4
    assert all(b"<last of %d>" % n in b"".join(files.values()) for n in range(3))
    check_dependencies({it.id: it for it in tasks})
    assert (await team[0].take(*everyone)).changed == ()
