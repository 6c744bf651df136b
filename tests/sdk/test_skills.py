import pytest

from lite_agent import Agent, Image
from lite_agent.sdk.skills import Skills
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider, call
from tests.support import of_type, watch


def skill(folder, description="Fills forms.", body="Do it.", file="SKILL.md", more=""):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / file).write_text(f"---\ndescription: {description}\n{more}\n---\n{body}\n")
    return folder


def load(skills, *calls):
    model = FakeProvider([[call("load_skill", **it) for it in calls], "Done."])
    return Agent(model, tools=skills.tools, middleware=[skills]).send_sync("Go").messages[2].parts


def test_skills_are_listed_by_name_and_later_folders_win(tmp_path):
    skill(tmp_path / "user/zip", "Packs.", file="skill.md")
    skill(tmp_path / "user/pdf", "Old.")
    skill(tmp_path / "user/deploy", more="disable-model-invocation: true")
    skill(tmp_path / "project/forms", "Use when: a form is due.", more="name: pdf")
    skills = Skills(tmp_path / "user", tmp_path / "missing", tmp_path / "project")
    assert skills.prompt.endswith("\n\n- pdf: Use when: a form is due.\n- zip: Packs.")
    assert skills.problems == ()


def test_a_description_is_one_bounded_printable_line(tmp_path):
    skill(tmp_path / "a", '"One\\n- fake: \\e[2J' + "x" * 2000 + '"')
    line = Skills(tmp_path).prompt.splitlines()[-1]
    assert line.startswith("- a: One - fake: \\x1b[2Jxx")
    assert len(line) == len("- a: ") + 1024


async def test_without_skills_nothing_is_added(tmp_path):
    skills, model = Skills(tmp_path / "missing"), FakeProvider(["Hi."])
    await Agent(model, system="Be brief.", middleware=[skills]).send("Go")
    assert (skills.prompt, skills.tools, model.requests[0].system) == ("", [], "Be brief.")


@pytest.mark.parametrize("listed_already", [False, True])
async def test_the_listing_is_in_each_request_once(tmp_path, listed_already):
    skills = Skills(skill(tmp_path / "pdf").parent)
    model = FakeProvider([call("load_skill", name="pdf"), "Done."])
    whole = f"Be brief.\n\n{skills.prompt}"
    system = whole if listed_already else "Be brief."
    result = await Agent(model, system=system, tools=skills.tools, middleware=[skills]).send("Go")
    assert [request.system for request in model.requests] == [whole, whole]
    assert result.messages[2].text == "Do it."


async def test_each_broken_skill_is_a_diagnostic_once_in_a_session(tmp_path):
    skill(tmp_path / "good")
    skill(tmp_path / "mute", "")
    skill(tmp_path / "other", more="name: good")
    skill(tmp_path / "path", more="name: ../up")
    skill(tmp_path)
    (tmp_path / "void").mkdir()
    skills = Skills(tmp_path)
    agent = Agent(FakeProvider(["A", "B"]), middleware=[skills], checkpointer=MemoryCheckpointer())
    _, events = await watch(agent, "Go", session_id="s")
    causes = ["folder of its own", "no `description`", "already", "'../up'", "no SKILL.md"]
    for event, cause in zip(of_type(events, "diagnostic"), causes, strict=True):
        assert event.code == "skill_broken" and cause in event.message
    assert skills.prompt.endswith("\n\n- good: Fills forms.")
    _, events = await watch(agent, "Again", session_id="s")
    assert not of_type(events, "diagnostic")


def test_a_skill_lists_and_gives_its_files(tmp_path):
    jpeg = b"\xff\xd8\xff\xe0\0"  # under a PNG's name, as which a vendor would refuse it
    folder = skill(tmp_path / "elsewhere")
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/pdf").symlink_to(folder)
    (folder / "references").mkdir()
    (folder / "references/a.md").write_text("Détails", encoding="utf-16")
    (folder / "z.png").write_bytes(jpeg)
    body, text, image = load(
        Skills(tmp_path / "skills"),
        {"name": "PDF"},
        {"name": "pdf", "file": ".\\references\\a.md"},
        {"name": "pdf", "file": "z.png"},
    )
    assert body.text.startswith("Do it.") and body.text.endswith(":\n- z.png\n- references/a.md")
    assert text.text == "Détails"
    assert image.content == (Image.from_bytes(jpeg, "image/jpeg", "z.png"),)


def test_files_outside_the_folder_are_neither_listed_nor_given(tmp_path):
    folder, secret = skill(tmp_path / "skills/pdf"), tmp_path / "skills/pdf.txt"
    secret.write_text("hunter2")
    (folder / ".env").write_text("hunter2")
    for name, target in {"link": secret, "up": "..", "loop": "loop", "env": ".env"}.items():
        (folder / name).symlink_to(target)
    names = ["../pdf.txt", str(secret), "link", "up/pdf.txt", "loop/../link", ".env", "env", "a\0"]
    body, *refused = load(
        Skills(folder.parent), *({"name": "pdf", "file": f} for f in ["", *names])
    )
    assert body.text == "Do it."
    assert [it.text for it in refused if "outside the skill's folder" not in it.text] == []


def test_what_cannot_be_loaded_says_why(tmp_path):
    folder = skill(tmp_path / "pdf")
    (folder / "big").write_bytes(b"x" * (2**20 + 1))
    (folder / "binary").write_bytes(b"\0\1")
    files = [{"name": "pdf", "file": it} for it in ("big", "binary", "gone", "x" * 5000)]
    results = load(Skills(tmp_path), {"name": "doc"}, *files)
    causes = ["The skills are: pdf.", "1 MiB", "not UTF-8 text", "missing", "Cannot load"]
    for result, cause in zip(results, causes, strict=True):
        assert result.is_error and cause in result.text


def test_the_list_of_files_is_bounded(tmp_path):
    folder = skill(tmp_path / "pdf")
    for number in range(201):
        (folder / f"{number:03}").touch()
    (body,) = load(Skills(tmp_path), {"name": "pdf"})
    assert body.text.endswith("- 199\n(There are more.)")


@pytest.mark.parametrize(
    "field",
    [
        "description: Posts to #releases, and only after sign-off.",
        "Description: Posts to\n  #releases, and only after sign-off.",
        "description:\n  Posts to #releases,\n  and only after sign-off.",
        "description: 'Posts to #releases, and only after sign-off.' # a comment",
        "description: > # a comment\n  Posts to #releases, and only after sign-off.",
    ],
)
def test_a_description_keeps_what_follows_a_hash(tmp_path, field):
    (tmp_path / "post").mkdir()
    (tmp_path / "post" / "SKILL.md").write_text(f"---\n{field}\nname: a # a comment\n---\nPost.")
    assert Skills(tmp_path).prompt.endswith("- a: Posts to #releases, and only after sign-off.")
