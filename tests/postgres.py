"""A real PostgreSQL server and a real PgBouncer, started from the programs on PATH."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import count
from pathlib import Path


def lacking():
    """Why no server can be started, or None."""
    if not find_spec("psycopg"):
        return "psycopg is not installed"
    if not (shutil.which("initdb") and shutil.which("postgres")):
        return "PostgreSQL's initdb and postgres are not on PATH"
    return None


def pgbouncer():
    """Its path, or None. Debian puts it where only root's PATH leads."""
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """Lives inside a `with` block, on a free loopback port and in a folder of its own."""

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="lite-agent-pg-"))
        self._process, self._names = None, count()
        self._options = {"cwd": self._folder, "stderr": subprocess.STDOUT}
        try:
            if os.geteuid() == 0:  # the server refuses root
                shutil.chown(self._folder, "nobody")
                self._options |= {"user": "nobody", "extra_groups": []}
            self._port = free_port()
            create = "-D data -U postgres -A trust -E UTF8 --no-locale --no-sync"
            if self._spawn("initdb", create).wait():
                raise RuntimeError(f"initdb failed: {self._log()}")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self._folder)

    @property
    def url(self):
        return f"postgresql://postgres@127.0.0.1:{self._port}/postgres"

    @property
    def pid(self):
        return self._process.pid

    def fresh_url(self):
        """The URL of a new, empty schema."""
        name = f"s{os.getpid()}_{next(self._names)}"
        sql(self.url, f"CREATE SCHEMA {name}")
        return f"{self.url}?options=-csearch_path%3D{name}"

    @contextmanager
    def pooler(self):
        """The URL of a PgBouncer in transaction mode. Every database of the server is behind it."""
        port = free_port()
        (self._folder / "pooler.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nmax_client_conn = 500\n"
            "server_idle_timeout = 1\n"
        )
        (self._folder / "pooler.ini").chmod(0o644)
        process = self._spawn(pgbouncer(), "pooler.ini")
        try:
            self._await(process, f"postgresql://postgres@127.0.0.1:{port}/postgres")
            yield f"postgresql://postgres@127.0.0.1:{port}"
        finally:
            process.kill()
            process.wait()

    def start(self):
        # The machine does not crash in these tests, so the server need not wait for its disk.
        settings = f"-D data -h 127.0.0.1 -p {self._port} -F -c unix_socket_directories="
        self._process = self._spawn("postgres", settings)
        self._await(self._process, self.url)

    def _await(self, process, url):
        import psycopg

        deadline = time.monotonic() + 60
        while process.poll() is None and time.monotonic() < deadline:
            try:
                psycopg.connect(url).close()
                return
            except psycopg.OperationalError:
                time.sleep(0.02)
        raise RuntimeError(f"PostgreSQL did not start: {self._log()}")

    def stop(self):
        """Stop at once, as in a crash: connections are cut, and the next start recovers."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
            self._process = None

    def _spawn(self, program, arguments):
        with (self._folder / "log").open("ab") as log:
            command = [shutil.which(program), *arguments.split()]
            return subprocess.Popen(command, stdout=log, **self._options)

    def _log(self):
        return (self._folder / "log").read_text()


def sql(url, query, *values):
    import psycopg

    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(query, values or None)
        return cursor.fetchall() if cursor.description else None
