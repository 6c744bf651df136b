import subprocess
import sys
from types import SimpleNamespace

import pytest

from lite_agent import Agent, ConfigError, ToolContext
from lite_agent.middleware import Permission
from lite_agent.strategies import Policy, bash_command
from lite_agent.testing import FakeProvider, call


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def verdict(line, allow=(), deny=(), default="ask"):
    rules = [bash_command(it, "allow") for it in allow] + [bash_command(it, "deny") for it in deny]
    ctx = SimpleNamespace(tool=SimpleNamespace(name="bash"))
    return await Policy(rules=rules, default=default).check(ctx, call("bash", command=line))


async def effect(line, **policy):
    return (await verdict(line, **policy)).effect


EVERYDAY = ["git status*", "ls*", "cat*", "echo*", "[ *", "[[ *", "read*", "printf*", "set*"]
WRAPPERS = ["env*", "sudo*", "xargs*", "sh*", "bash*", "timeout*", "nice*", "find*", "eval*"]
WRAPPERS += ["command*", "exec*", "time*", "nohup*", "trap*", "export*", "unset*", "source*"]


@pytest.mark.parametrize(
    "line",
    [
        "git status",
        "git status -- 'a && b'",
        "  git   'status' \\\n  -s # ; touch x",
        "ls && git status | cat || ! ls; ls &\nls\n",
        "ls 2>&1 >/dev/null -l 2>&- &>/dev/null",
        'echo "$(ls) `ls`" $HOME ${x:-$(ls)} ${x%.py} ${#x} $((1 + (2 * 3))) <(ls) *.py {a,b}',
        "echo 'é $(touch x)' \"\\$(touch x)\" \\; {𱡀",
        "(ls; { ls; }) 2>/dev/null",
        'for f in *.py $(ls); do cat "$f"; done',
        'ls | while read -r line; do echo "$line"; done',
        'if [ -f "$x" ]; then ls; elif [[ -d a && $b == c* ]]; then ls; else ls; fi',
        "case $x in a|b) ls;; *) echo;; esac",
        "cat <<'E'\n$(touch x)\nE\nls",
        'cat <<E | cat\na $(ls) "b" $x\nE',
        "echo \"$(cat <<'EOF'\nit's (fine)\nEOF\n)\"",
        "cat <<-E && ls\n\ta\n\tE",
        "cat <<< $(ls)",
        "set -euo pipefail; printf '%s\\n' a",
        "sudo -u me env timeout -s KILL 5 nice -n3 git status",
        "ls | xargs -0 -n 1 cat",
        "ls | xargs -I {} cat {}",
        "bash -euo pipefail -c 'ls; sh -c \"git status\"'",
        "find . -name '*.py' -exec cat {} \\; -exec ls {} +",
        "eval 'ls | cat'",
        "command -v touch",
    ],
)
async def test_a_line_of_allowed_commands_is_allowed(line):
    assert await effect(line, allow=EVERYDAY + WRAPPERS, deny=["touch*"]) == "allow"


HIDDEN = [
    *["ls && @", "ls; @", "ls\n@", "ls | @", "ls & @", "ls $(@)", "ls `@`", 'ls "a$(@)"', "(@)"],
    *["ls <(@)", "ls `ls` `@`", "ls `ls \\`@\\``", "f() { @; }", "while ls; do @; done"],
    *["cat <<E\n$(@)\nE", "cat <<E\n  $(@)\nE", "cat <<E\n`@`\nE", "cat <<E\n'$(@)'\nE"],
    *["cat <<E && @\nE", "cat <<< $(@)", "ls >/dev/null$(@)", "X=$(@)", "X=($(@))"],
    *["echo $((1 + $(@)))", "echo ${x:-$(@)}", "echo ${x:-`@`}", "echo ${x#$(@)}"],
    *["echo \"${x:-'$(@)'}\"", "echo ${x[$(@)]}", "(( $(@) ))", "[[ $(@) ]]", "[ $(@) ]"],
    *["case $(@) in a) ls;; esac", "for a in $(@); do ls; done", "ls\n\\@", "@; ("],
    *["env -i A=1 @", "sudo -u me -- @", "sudo --odd @", "timeout 5 nice @", "ls | xargs @"],
    *["sh -c '@'", "bash -lc 'eval @'", "find . -exec @ \\;", "command @", "exec @", "time @"],
    *["trap '@' EXIT", "env -S '@'", "watch -n1 '@'", "su me -c '@'", "/usr/bin/env @"],
    "find . -fprintf -exec ls -exec @ \\;",
]


@pytest.mark.parametrize("line", HIDDEN)
async def test_a_command_is_found_wherever_it_stands(line):
    line = line.replace("@", "touch x")
    assert await effect(line, allow=EVERYDAY + WRAPPERS) == "ask"
    assert await effect(line, deny=["touch *"], default="allow") == "deny"


@pytest.mark.parametrize(
    "line",
    [
        *["$x", "$(echo rm) a", "r? a", "{rm,a}", "$'\\x72m' a", "ls 'open", "ls\0", "ls\r\nls"],
        *["echo $((x))", "echo $[x]", "((x))", "echo ${x@P}", "echo ${!x}", "echo ${a[x]}"],
        *["echo ${a:x}", "echo ${PATH:=.}", "[[ x -eq 1 ]]", "[ -v 'a[$(rm)]' ]", "[ $x ]"],
        *["printf -v PATH .", "printf %n PATH", "read 'a[$(rm)]'", "declare -i a", "let x"],
        *["echo rm | sh", "sh <<< rm", "bash /dev/stdin", "source <(echo rm)", 'sh -c "$x"'],
        *['eval "$x"', "ls | xargs env", "ls | xargs -I{} sh -c '{}'", "find . $x", "sudo -s"],
        *["find . -exec {} \\;", "timeout $x ls", "alias ls=rm", "hash -p rm ls", "set -k"],
        *["sh -c 'ls &>/dev/null rm'", "sh -c '[[ a || rm ]]'", "ls {PATH}>/dev/null", "{ls;}"],
        *["cat <<E\nE\\\n\nrm\nE", "cat <<E\n E\n'\nE\nrm\n'", "ls >&'$(rm)'", ["ls"], 7],
        "cd ';rm'; eval ls ~+",
    ],
)
async def test_what_cannot_be_analysed_is_never_allowed_and_makes_a_guard_ask(line):
    assert await effect(line, allow=["*"], default="deny") == "deny"
    assert await effect(line, deny=["rm *"], default="allow") != "allow"


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        ("git status*", "git status -s", "git status-evil"),
        ("git status*", "git status $x", "git status$x"),
        ("git status*", "git status", "git 'status -s'"),
        ("git status*", "git status", "git -c core.pager=x status"),
        ("git status*", "git status", "git status\\\nx"),
        ("git status", "git status", "git status -s"),
        ("git status", "git status 2>&1", "git status >/dev/null -s"),
        ("ls*", "ls", "lsblk"),
        ("ls *", "ls", "./ls"),
        ("ls *", "l\\s", "LS"),
        ("ls?*", "lsblk", "ls/../../x"),
        ("npm run test:*", "npm run test:unit", "npm run test:unit --evil"),
        ("cat src/*", "cat src/a/b", "cat src/../key"),
        ("cat src/*", "cat src/a", "cat src/$x"),
        ("cat *.py", "cat a.py", "cat /etc/a.py"),
        ("git * --dry-run", "git clean -x --dry-run", "git clean -x"),
        ("echo 'a && b'", 'echo "a && b"', "echo a"),
        ("bash build.sh*", "bash build.sh -v", "bash other.sh"),
        ("bash *", "bash --version", "bash build.sh"),
        ("* ci/*", "source ci/env", "source ci/../env"),
        ("*", "anything at all", "ls > x"),
        ("*", "ls", "cat < x"),
        ("*", "ls", "PATH=. ls"),
        ("*", "ls", "env PATH=. ls"),
        ("*", "ls", "export PATH=."),
        ("*", "ls", "unset PATH"),
        ("*", "for p in .; do ls; done", "for PATH in .; do ls; done"),
        ("CI=1 npm test*", "CI=1 npm test -s", "CI=1 PATH=. npm test"),
        ("CI=* npm test*", "CI=$x npm test", "CI=1; npm test"),
        ("echo * > out/*", "echo a >> out/x", "echo a > out/../x"),
        ("echo * > out/*", "echo a > out/x", "echo a > out/x 2> y"),
    ],
)
async def test_an_allow_is_strict(pattern, allowed, refused):
    assert await effect(allowed, allow=[pattern]) == "allow"
    assert await effect(refused, allow=[pattern]) == "ask"


async def test_settings_and_wrappers_are_allowed_by_rules_of_their_own():
    rules = ["ls*", "> *.log", "< *", "CI=*", "sudo*"]
    line = "CI=1 sudo ls <in >a.log"
    assert await effect(line, allow=rules) == "allow"
    for left_out in rules:
        assert await effect(line, allow=[it for it in rules if it != left_out]) == "ask"
    assert await effect("ls() { ls; }", allow=rules) == "ask"
    assert "`> x`" in (await verdict("{ ls; } >& x", allow=rules)).reason


@pytest.mark.parametrize(
    ("pattern", "denied", "asked", "passed"),
    [
        ("rm *", ["/bin/rm a", "r\\m a", '"rm" a', "r''m", "RM a", "r\\\nm"], ["$x"], ["echo rm"]),
        ("/bin/rm", ["rm a", "A=1 rm a"], [], ["rmdir a"]),
        ("mkfs*", ["mkfs.ext4 a"], [], ["mk"]),
        ("./scripts/*", ["./scripts/a", "scripts/a b", "sh -e scripts/a"], [], ["ls"]),
        ("rm -rf /", ["rm -fr /", "rm -r -f a //", "rm / -Rf"], ["rm -rf $x"], ["rm -rf /a"]),
        ("sed -i", ["sed -i.bak a", "sed -ni.bak a"], [], ["sed -n a-i"]),
        ("curl -k", ["curl -4k a"], [], ["curl -4 a"]),
        ("find * -delete", ["find . -delete"], [], ["find . -maxdepth 1 -ls"]),
        ("git push*", ["git -C a push"], ["git $x", "git stash push"], ['git commit -m "$x"']),
        ("git push --force", ["git push a b --force"], ["git push $x"], ["git push a"]),
        ("cat key", ["cat ./key", "cat -n a/../key"], ["cat *"], ["cat keys"]),
        ("npm run deploy", ["npm -s run deploy"], ["npm run $x"], ["npm run test"]),
        ("A=1", ["A+=1 ls"], ["A=$x ls"], ["A=2 ls"]),
        ("*secret*", ["cat a/secret"], ["cat $x"], ["cat a"]),
        ("> /etc/*", ["ls >> /etc/a", "ls 2>/a/../etc/a"], ["ls > $x"], ["ls /etc/a > b"]),
        ("LD_*=*", ["LD_PRELOAD=a ls", "export LD_A=$x"], [], ["A=$x ls"]),
    ],
)
async def test_a_guard_is_wide(pattern, denied, asked, passed):
    for expected, lines in {"deny": denied, "ask": asked, "allow": passed}.items():
        for line in lines:
            assert await effect(line, deny=[pattern], default="allow") == expected, line


async def test_asking_about_a_command_does_not_cover_its_redirections():
    policy = Policy.strict(rules=[bash_command("git push*", "ask")])
    for line, expected in {"git push": "ask", "git push > x": "deny"}.items():
        assert (await policy.check(None, call("bash", command=line))).effect == expected


@pytest.mark.parametrize("pattern", ["curl * | sh", "a && b", "a 'open", "a >", "a $(b)", "a\nb"])
def test_a_pattern_that_could_never_match_is_refused(pattern):
    with pytest.raises(ConfigError, match="one simple command"):
        bash_command(pattern, "deny")


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("ls " + "a" * 200_000, "200,000 characters"),
        ("ls" + " a" * 20_000, "20,000 words"),
        ("ls|" * 50_000, "2,000 `|`"),
        ("ls;" * 2_001, "2,000 parts"),
        ("ls $(" * 60 + ")" * 60, "50 deep"),
        ("eval " * 60 + "ls", "50 deep"),
        ("ls " + "${a:-" * 2_000 + "}" * 2_000, "nested"),
    ],
    ids=["length", "words", "pipes", "parts", "substitutions", "wrappers", "expansions"],
)
async def test_a_line_over_a_limit_is_refused_by_name(line, limit):
    found = await verdict(line, allow=["*"])
    assert found.effect == "ask"
    assert limit in found.reason


async def test_a_long_line_within_the_limits_is_allowed():
    assert await effect(" && ".join(["ls"] * 500), allow=["ls"]) == "allow"
    assert await effect("cat <<'E'\n" + "a (b\n" * 30_000 + "E", allow=["cat"]) == "allow"


def test_the_parser_is_loaded_on_first_use():
    code = "import sys, lite_agent.strategies as s; s.bash_command('ls', 'allow');"
    subprocess.run(
        [sys.executable, "-c", code + "assert 'tree_sitter' not in sys.modules"], check=True
    )


@pytest.mark.parametrize("caller", ["model", "subagent", "code"])
async def test_the_rule_cannot_be_talked_around_by_any_caller(caller):
    refused = ["git status && touch x", "git status; touch x", "git status\ntouch x"]
    refused += ["git status $(touch x)", "git status > x", "PATH=. git status"]
    allowed = "git status -- 'a && b'"
    ran = []

    def bash(command: str) -> str:
        ran.append(command)
        return "ran"

    async def relay(ctx: ToolContext, command: str) -> str:
        return str(await ctx.call("bash", {"command": command}))

    name = "relay" if caller == "code" else "bash"
    script, tools = (
        [*(call(name, command=it) for it in [*refused, allowed]), "Done."],
        [bash, relay],
    )
    if caller == "subagent":
        tools = [Agent(FakeProvider(script), tools=tools).as_tool("helper", "Helps.")]
        script = [call("helper", prompt="Go."), "Done."]
    policy = Policy.strict(allow=["helper", "relay"], rules=[bash_command("git status*", "allow")])
    await Agent(FakeProvider(script), tools=tools, middleware=[Permission(policy)]).send("Go.")
    assert ran == [allowed]
