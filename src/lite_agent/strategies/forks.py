"""Keeping locks and connections out of forked children, such as those of `multiprocessing`.

A child that runs another program loses them anyway. One that only forks would share them, and so
keep a dead parent's sessions busy. A fork concerns the whole process, hence the module's state.
"""

from __future__ import annotations

import os
import threading
from functools import cache
from typing import Protocol
from weakref import WeakSet

guard = threading.RLock()
"""No thread forks while this is held."""


class Watcher(Protocol):
    """Something that a child must not share."""

    def before_fork(self) -> None:
        """Called in the parent."""

    def after_fork(self) -> None:
        """Called in the child."""


def watch(watcher: Watcher) -> None:
    """Tell `watcher` of every fork for as long as it lives."""
    with guard:
        _watchers().add(watcher)


def disown(descriptor: int) -> None:
    """Let go of what a descriptor leads to, and keep its number taken for whoever closes it."""
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, descriptor, inheritable=False)
    os.close(nothing)


@cache
def _watchers() -> WeakSet[Watcher]:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before, after_in_parent=guard.release, after_in_child=_after)
    return WeakSet()


def _before() -> None:
    guard.acquire()
    for watcher in list(_watchers()):
        watcher.before_fork()


def _after() -> None:
    guard.release()
    for watcher in list(_watchers()):
        watcher.after_fork()
