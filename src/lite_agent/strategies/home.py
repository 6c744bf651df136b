"""Where a user's and a project's own files are."""

from __future__ import annotations

import os
from pathlib import Path

PROJECT_FOLDER = ".lite-agent"
HISTORY = "history.jsonl"
RECORDS = (HISTORY, "sessions", "undo", "db", "tasks", "local")
"""What the user's folder keeps of the work in all projects."""


def home() -> Path:
    """`$LITE_AGENT_HOME`, or `~/.lite-agent`."""
    return Path(os.environ.get("LITE_AGENT_HOME") or f"~/{PROJECT_FOLDER}").expanduser()
