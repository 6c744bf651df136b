import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from lite_agent.cli import main

ROOT = Path(__file__).parents[3]
GOLDEN = ROOT / "tests/golden/template-v1.toml"
HEAD = 'version = 1\nname = "mine"\n'


@pytest.fixture
def template(service, tmp_path, capsys):
    def command(content, *words):
        file = tmp_path / "template.toml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return main(["template", *words, str(file)]), *capsys.readouterr()

    return command


def test_a_dry_run_prints_every_step_and_needs_no_key(template, service, monkeypatch):
    monkeypatch.delenv("E2B_API_KEY")
    code, out, _ = template(GOLDEN.read_text(), "publish", "--dry-run")
    head, image, apt, pip, *rest = out.splitlines()
    assert (code, head, image) == (0, "template analyst: 4 CPUs, 4096 MB", "from e2bdev/base")
    assert apt.endswith(" jq redis-server chromium fonts-dejavu-core iproute2")
    assert pip.startswith("as root: pip install 'pandas>=2,<3' ") and "'playwright>=" in pip
    inside = "(cd /home/user/workspace && bash -e -c -- '{}')".format
    assert rest == [
        "as root: npm install -g @mermaid-js/mermaid-cli",
        "as user: mkdir -p /home/user/workspace",
        f"as user: {inside('mkdir -p reports')}",
        f"start: {inside('redis-server --port 6380')} & wait",
        f'ready: [ -n "$(ss -Htuln sport = :6380)" ] && {inside("redis-cli -p 6380 ping")}',
        "publish: to every user of E2B",
    ]
    for encoding in ("utf-8-sig", "utf-16"):
        saved = GOLDEN.read_text().replace("\n", "\r\n").replace("name =", "Name =")
        assert template(saved.encode(encoding), "publish", "--dry-run")[1] == out
    assert template(HEAD, "build")[::2] == (2, "lite-agent: E2B needs a key: set E2B_API_KEY.\n")
    assert service.builds == []


def test_a_build_keeps_names_as_text_and_commands_apart(template, service):
    odd = "a'b $(touch ~/broke); c>1"
    lists = "".join(f'{it} = ["{odd}"]\n' for it in ("apt", "pip", "npm"))
    rest = """setup = ["echo 'it is' > one # a comment", "cat one > two\\ncd /"]
[services.a]
command = "touch a # and another"
ready = "test -e a # too"
[services.b]
command = "touch b"
"""
    assert template(HEAD + lists + rest, "build")[:2] == (0, "Built mine (t1).\n")
    (build,) = service.builds
    home = build["machine"].home
    assert (home / "installed").read_text().splitlines().count(odd) == 3
    assert not (home / "broke").exists() and not build["public"] and not build["force"]
    assert sorted(it.name for it in (home / "workspace").iterdir()) == ["a", "b", "one", "two"]
    assert (home / "workspace/two").read_text() == "it is\n"


def test_only_a_template_that_builds_is_published(template, service):
    publish = ("publish", "--public", "mine")
    code, _, errors = template(HEAD + "setup = ['printf \"no\\033[2J\" >&2; false']", *publish)
    assert code == 1 and "E2B did not build mine: no\\x1b[2J" in errors
    assert template(HEAD, *publish, "--no-cache")[1].endswith("Published as team/mine.\n")
    assert [(it["public"], it["force"]) for it in service.builds] == [(False, False), (True, True)]


def test_nothing_becomes_public_by_accident(template, service):
    for words in ([], ["--public", "another"]):
        code, _, errors = template(HEAD, "publish", *words)
        assert code == 2 and "add --public mine" in errors
    assert service.builds == []
    service.builds.append({"name": "mine", "public": True})
    code, _, errors = template(HEAD, "build")
    assert code == 2 and "mine is public" in errors and len(service.builds) == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("version = 2\nnovel = 1", "reads `version = 1`, not 2"),
        ("", "version is missing"),
        ("version = 1", "name is missing"),
        ("version = 1\nname = 'a b'", "not 'a b'"),
        (HEAD + "pips = []", "unknown key 'pips'"),
        (HEAD + "pip = 'numpy'", "pip should be a valid list, not 'numpy'"),
        (HEAD + "pip = ['--index-url=x']", "is no package"),
        (HEAD + "setup = ['a', 1]", "setup[1] should be a valid string, not 1"),
        (HEAD + "cpus = true", "cpus should be a valid integer, not True"),
        (HEAD + "[[services]]", "[services.web]"),
        (HEAD + "[services.a]\nport = 80", "services.a.command is missing"),
        (HEAD + "[services.a]\ncommand = 'x'\nport = '80; x'", "services.a.port"),
        (HEAD + "apt = [x]", "line 3"),
    ],
)
def test_a_fault_is_named(template, content, words):
    code, out, errors = template(content, "build")
    assert (code, out) == (2, "") and words in errors and "template.toml" in errors


def test_templates_get_the_versions_that_this_release_needs(E2B):
    from lite_agent.integrations.e2b.template import BROWSER, RUNTIME

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(RUNTIME) <= set(project["dependencies"])
    assert project["optional-dependencies"]["browser"] == [BROWSER]


@pytest.mark.slow
def test_help_works_without_the_extra_and_a_build_names_it():
    script = """
import contextlib, sys
sys.modules["e2b"] = None
from lite_agent.cli import main
with contextlib.suppress(SystemExit):
    main(["template", "build", "--help"])
assert "lite_agent.codemode" not in sys.modules
sys.exit(main(["template", "build", "--dry-run"]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 2 and "--dry-run" in done.stdout and "`e2b` extra" in done.stderr
