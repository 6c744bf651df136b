"""Real processes at little cost: forks of this one, which has its imports behind it."""

import os
import pickle
import select
import signal
import tempfile
import traceback
import warnings

import anyio

from lite_agent.strategies import FileCheckpointer, PostgresCheckpointer, SQLiteCheckpointer

BACKENDS = {
    "file": FileCheckpointer,
    "sqlite": SQLiteCheckpointer,
    "postgres": PostgresCheckpointer,
}
KILLED = "killed"


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class Child:
    """Runs an async function in a process of its own. Leaving its `with` block kills it."""

    def __init__(self, function, *args, loop="asyncio"):
        self._outcome = tempfile.TemporaryFile()  # noqa: SIM115
        self._status = None
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self.pid = os.fork()
        if not self.pid:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(120)  # no child outlives a test that has gone wrong
                try:
                    outcome = anyio.run(function, *args, backend=loop), None
                except BaseException:
                    outcome = None, traceback.format_exc()
                pickle.dump(outcome, self._outcome)
                self._outcome.flush()
            finally:
                os._exit(0)

    def result(self):
        """What the function returned, or `KILLED`."""
        self._status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        with self._outcome:
            if self._status == -signal.SIGKILL:
                return KILLED
            assert self._status == 0, f"The child ended with status {self._status}."
            self._outcome.seek(0)
            value, failure = pickle.load(self._outcome)
        assert not failure, failure
        return value

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        return self.result()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self._status is None:
            self.kill()


def in_child(function, *args, **options):
    return Child(function, *args, **options).result()


class Gate:
    """Lets processes through, one for each time that it was opened."""

    def __init__(self):
        self._read, self._write = os.pipe()

    def open(self, times=1):
        os.write(self._write, b"." * times)

    def wait(self):
        assert select.select([self._read], [], [], 60)[0], "The gate was never opened."
        os.read(self._read, 1)

    def __del__(self):
        os.close(self._read)
        os.close(self._write)
