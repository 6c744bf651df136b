"""A real Temporal dev server, started from the program on PATH."""

import shutil
import socket
import subprocess
import tempfile
import time
from importlib.util import find_spec


def lacking():
    """Why no server can be started, or None."""
    if not find_spec("temporalio"):
        return "temporalio is not installed"
    return None if shutil.which("temporal") else "Temporal's program `temporal` is not on PATH"


class Server:
    """Lives inside a `with` block, on a free loopback port, with its SQLite database in memory."""

    def __init__(self, *settings):
        self._settings = ("frontend.enableServerVersionCheck=false", *settings)

    def __enter__(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.address = f"127.0.0.1:{port}"
        self._log = tempfile.TemporaryFile()
        command = f"temporal server start-dev --headless --ip 127.0.0.1 --port {port}"
        command += "".join(f" --dynamic-config-value {it}" for it in self._settings)
        self._process = subprocess.Popen(command.split(), stdout=self._log, stderr=self._log)
        self.pid = self._process.pid
        try:
            self._wait(port)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()
        self._log.close()

    def _wait(self, port):
        deadline = time.monotonic() + 60
        health = ["temporal", "operator", "cluster", "health", "--address", self.address]
        while self._process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                listens = not probe.connect_ex(("127.0.0.1", port))
            if listens and not subprocess.run(health, capture_output=True).returncode:
                return
            time.sleep(0.05)
        self._log.seek(0)
        raise RuntimeError(f"Temporal did not start: {self._log.read().decode()}")
