import sys

import pytest

from lite_agent.strategies import run_command

PYTHON = [sys.prefix, sys.base_prefix]
"""What a sandbox must be able to read to run this interpreter."""

one_backend = pytest.mark.parametrize("anyio_backend", ["asyncio"])


async def sh(sandbox, script, **options):
    return await run_command(sandbox, ["sh", "-c", script], **options)


async def python(sandbox, code):
    return await run_command(sandbox, [sys.executable, "-I", "-S", "-c", code])


async def succeeding(sandbox, *scripts):
    """Those of the scripts that succeed, in one sandbox."""
    lines = [f"if ({it}) >/dev/null 2>&1; then echo {n}; fi" for n, it in enumerate(scripts)]
    result = await sh(sandbox, "\n".join(lines))
    assert result.exit_code == 0, result.output
    return [scripts[int(n)] for n in result.output.split()]
