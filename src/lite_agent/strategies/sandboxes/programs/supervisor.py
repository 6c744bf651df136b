"""Runs a command, and exits only when all that it started is dead: `LIFELINE ARGV...`.

The tree is killed when the command exits, or when the LIFELINE pipe is written to or closed, as it
is when the host dies. On Linux, orphans become our children, so `setsid` is no way out.
"""

import os
import select
import signal
import subprocess
import sys


def _adopt_orphans() -> None:
    if sys.platform == "linux":
        import ctypes

        set_child_subreaper = 36
        ctypes.CDLL(None).prctl(set_child_subreaper, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _children() -> list[int]:
    if sys.platform != "linux":
        return []
    try:
        with open(f"/proc/self/task/{os.getpid()}/children") as listing:
            return [int(pid) for pid in listing.read().split()]
    except FileNotFoundError:  # a kernel may be built without that file
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        return [pid for pid in pids if _is_child(pid)]


def _is_child(pid: int) -> bool:
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _kill(target: int) -> bool:
    try:
        os.kill(target, signal.SIGKILL)
    except OSError:  # it is gone, or another user's
        return False
    return True


def _kill_tree(command: int) -> None:
    _kill(-command)
    while doomed := [pid for pid in _children() if _kill(pid)]:
        for pid in doomed:
            # The command has its own session, so a descendant's group holds only descendants.
            _kill(-os.getpgid(pid))
            os.waitpid(pid, 0)


def _wait(command: int, lifeline: int, signals: int) -> int:
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == command:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        if pid == 0:
            ready = select.select([lifeline, signals], [], [])[0]
            if lifeline in ready or signal.SIGTERM in os.read(signals, 4096):
                return 128 + signal.SIGKILL


def _main(inherited: int, argv: list[str]) -> int:
    lifeline = os.dup(inherited)  # low enough for select, and not passed on
    os.close(inherited)
    _adopt_orphans()
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    try:
        # Not posix_spawn, whose setsid is missing from conda's and other portable builds.
        process = subprocess.Popen(argv, start_new_session=True, close_fds=False)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    try:
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1):  # so that each side sees the other close them
            os.dup2(nowhere, stream)
        return _wait(process.pid, lifeline, signals)
    finally:
        _kill_tree(process.pid)


if __name__ == "__main__":
    sys.exit(_main(int(sys.argv[1]), sys.argv[2:]))
