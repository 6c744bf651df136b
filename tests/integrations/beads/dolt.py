"""A stand-in for a Dolt server, so that the real `bd` runs where there is no Dolt.

Dolt speaks MySQL's protocol and dialect. MariaDB does the SQL here, behind a relay that takes
over what is Dolt's own: its procedures are recorded and do nothing, and its tables are empty.
"""

import os
import re
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

MARIADB = shutil.which("mariadbd", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")

_TABLES = """CREATE DATABASE dolt;
CREATE TABLE dolt.dolt_ignore (pattern VARCHAR(255) PRIMARY KEY, ignored BOOL);
CREATE TABLE dolt.dolt_status (table_name TEXT, staged BOOL, status TEXT);
CREATE TABLE dolt.dolt_conflicts (`table` TEXT, num_conflicts INT);
"""
_QUERY, _PREPARE = b"\x03", b"\x16"


class Dolt(socketserver.ThreadingTCPServer):
    """`calls` has the procedures called, such as "PUSH". Those in `failing` fail."""

    daemon_threads = True

    def __init__(self, path):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.path, self.port = path, self.server_address[1]
        self.reset()

    def reset(self):
        self.calls, self.failing, self.has_remote = [], set(), False

    def rewrite(self, sql):
        if call := re.match(rb"\s*CALL DOLT_(\w+)\((.*)\)\s*$", sql, re.DOTALL):
            self.calls.append(name := call[1].decode())
            first = b"refused_by_the_remote" if name in self.failing else b"''"
            return b"DO CONCAT(%s, %s)" % (first, call[2] or b"''")
        if re.match(rb"SET (@@)?dolt_", sql):
            return b"DO 0"
        remotes = b"FROM (SELECT 'origin' name, 'file:///remote' url LIMIT %d) remotes"
        sql = sql.replace(b"FROM dolt_remotes", remotes % self.has_remote)
        return re.sub(rb"(FROM|INTO) (dolt_\w+)", rb"\1 dolt.\2", sql)


class _Relay(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with socket.socket(socket.AF_UNIX) as database, suppress(OSError):
            database.connect(self.server.path)
            answers = threading.Thread(target=self._answer, args=[database], daemon=True)
            answers.start()
            while len(head := self.rfile.read(4)) == 4:
                body = self.rfile.read(int.from_bytes(head[:3], "little"))
                if head[3] == 0 and body[:1] in (_QUERY, _PREPARE):
                    body = body[:1] + self.server.rewrite(body[1:])
                database.sendall(len(body).to_bytes(3, "little") + head[3:] + body)
            database.shutdown(socket.SHUT_RDWR)
            answers.join()

    def _answer(self, database):
        with suppress(OSError):
            while data := database.recv(1 << 16):
                self.connection.sendall(data)


@contextmanager
def serving():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "data").mkdir()
        (folder / "init.sql").write_text(_TABLES)
        options = {
            "datadir": folder / "data",
            "socket": folder / "socket",
            "init-file": folder / "init.sql",
            "log-error": folder / "log",
            "character-set-server": "utf8mb4",
            "innodb-log-file-size": "4M",
            "innodb-flush-log-at-trx-commit": 0,
            "innodb-file-per-table": 0,
            "debug-no-sync": 1,
        } | ({"user": "root"} if os.geteuid() == 0 else {})
        command = [MARIADB, "--no-defaults", "--skip-grant-tables", "--skip-networking"]
        command += [f"--{name}={value}" for name, value in options.items()]
        process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        stack.callback(process.kill)
        while not (folder / "socket").exists():
            assert process.poll() is None, (folder / "log").read_text()
            time.sleep(0.01)
        server = stack.enter_context(Dolt(str(folder / "socket")))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        yield server
