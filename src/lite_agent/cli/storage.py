"""Where the command keeps sessions."""

from __future__ import annotations

import argparse
from pathlib import Path

from lite_agent.cli.defaults import setting
from lite_agent.core import Checkpointer, ConfigError
from lite_agent.strategies.home import home


def add_store_option(parser: argparse.ArgumentParser) -> None:
    """Declare `--store`."""
    parser.add_argument(
        "--store",
        metavar="PATH|URL",
        help="where sessions are kept: a folder, a SQLite file (.db, .sqlite) or a postgresql:// "
        "URL; default: $LITE_AGENT_STORE, or sessions/ in $LITE_AGENT_HOME",
    )


def open_store(options: argparse.Namespace) -> Checkpointer:
    """The checkpointer that `--store` names."""
    from lite_agent.strategies import FileCheckpointer, PostgresCheckpointer, SQLiteCheckpointer

    place = options.store or setting("STORE") or str(home() / "sessions")
    scheme, is_url, _ = place.partition("://")
    if is_url and scheme.lower() in ("postgres", "postgresql"):
        return PostgresCheckpointer(place)
    if is_url:
        raise ConfigError(f"--store takes a path or a postgresql:// URL, not {scheme}://.")
    path = Path(place).expanduser()
    is_database = path.is_file() or path.suffix.lower() in (".db", ".sqlite", ".sqlite3")
    return SQLiteCheckpointer(path) if is_database and not path.is_dir() else FileCheckpointer(path)
