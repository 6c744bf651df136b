"""Verify, search and export an audit log."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from lite_agent.cli.terminal import Exit, escape_controls, one_line
from lite_agent.core import ConfigError, StorageError, dumps
from lite_agent.middleware import AuditLog

_KEY_VARIABLE = "LITE_AGENT_AUDIT_KEY"


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the actions."""
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def action(function: Callable[[argparse.Namespace], Exit]) -> argparse.ArgumentParser:
        name, about = function.__name__.strip("_"), function.__doc__
        sub = actions.add_parser(name, help=about, description=about, allow_abbrev=False)
        sub.set_defaults(action=function)
        sub.add_argument("log", metavar="LOG", help="the path that Audit was given")
        return sub

    verify = action(_verify)
    verify.add_argument("--head", help="a head that you kept; the log must reach it")
    verify.add_argument("--after", metavar="HEAD", help="the head of the last archived file")
    add = verify.add_mutually_exclusive_group().add_argument
    add("--key-env", metavar="NAME", help=f"the variable with the key; default: {_KEY_VARIABLE}")
    add("--key-file", metavar="FILE", help="the file with the key")
    action(_head)
    query, export = action(_query), action(_export)
    for add in (query.add_argument, export.add_argument):
        add("--session", metavar="ID", help="only this session")
        add("--type", metavar="GLOB", help="only these types of record")
        add("--tool", metavar="GLOB", help="only records of these tools")
        add("--since", metavar="TIME", type=_time, help="from this ISO time; UTC without a zone")
        add("--until", metavar="TIME", type=_time, help="before this time")
    query.add_argument("--json", action="store_true", help="print whole records, as JSON Lines")
    export.add_argument("--format", choices=("jsonl", "csv"), default="jsonl")


def execute(options: argparse.Namespace) -> Exit:
    """Carry out the action. Exit code 1 is kept for a log that is broken."""
    try:
        code: Exit = options.action(options)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except (StorageError, OSError) as error:
        raise ConfigError(str(error)) from error
    return code


def _verify(options: argparse.Namespace) -> Exit:
    """Name the first line that is not as it was written."""
    found = AuditLog(options.log, key=_key(options)).verify(head=options.head, after=options.after)
    print(escape_controls(str(found)))
    if not found:
        return Exit.FAILED
    print("head:", found.head)
    return Exit.OK


def _head(options: argparse.Namespace) -> Exit:
    """Print the last record's number and hash, to be kept elsewhere."""
    print(AuditLog(options.log).head())
    return Exit.OK


def _query(options: argparse.Namespace) -> Exit:
    """Print the records that match, a line each."""
    from lite_agent.middleware.audit.exporting import iso_time

    log = AuditLog(options.log)
    if options.json:
        log.export(sys.stdout, _matching(log, options))
        return Exit.OK
    for record in _matching(log, options):
        columns = [record[name] or "-" for name in ("session_id", "type", "tool", "by")]
        columns.append(dumps(record["data"]))
        shown = (one_line(str(column)) for column in columns)
        print(record["n"], iso_time(record["time"]), *shown, sep="\t")
    return Exit.OK


def _export(options: argparse.Namespace) -> Exit:
    """Print the records that match, as JSON Lines or CSV."""
    log = AuditLog(options.log)
    log.export(sys.stdout, _matching(log, options), format=options.format)
    return Exit.OK


def _matching(log: AuditLog, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    return log.query(
        session_id=options.session,
        type=options.type,
        tool=options.tool,
        since=options.since,
        until=options.until,
    )


def _key(options: argparse.Namespace) -> str | bytes | None:
    if options.key_file is not None:
        try:
            return Path(options.key_file).read_bytes()
        except OSError as error:
            raise ConfigError(f"The key file cannot be read: {error}.") from error
    if options.key_env is None:
        return os.environ.get(_KEY_VARIABLE)
    if options.key_env not in os.environ:
        raise ConfigError("The variable that --key-env names is not set.")
    return os.environ[options.key_env]


def _time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text.upper())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no time like 2030-01-31T09:00Z") from None
