"""Sets up .venv, and runs a real agent: `python3 scripts/quickstart.py [PROMPT]`."""

import os
import subprocess
import sys

from environment import PYTHON, ROOT, install, say, script


def main() -> int:
    model = os.environ.get("LITE_AGENT_MODEL")
    has_key = os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("OPENAI_API_KEY")
    if not model and not has_key:
        say("No API key is set, so a small model runs here. It is a 0.7 GB download, made once.")
    in_process = model.startswith("transformers:") if model else not has_key
    install("transformers" if in_process else "")
    if not sys.stderr.isatty():  # the hub's client shows a log no progress, unless told so
        os.environ.setdefault("TQDM_POSITION", "-1")
        os.environ.setdefault("TQDM_MININTERVAL", "2")
    return subprocess.call([PYTHON, ROOT / "examples" / "quickstart.py", *sys.argv[1:]])


if __name__ == "__main__":
    script(main)
