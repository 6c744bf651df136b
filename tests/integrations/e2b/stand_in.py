"""E2B's control plane and envd on loopback, written from their source and their client's.

A sandbox is a folder, and its commands really run, each in bubblewrap. They see the system and this
Python's packages, but not lite-agent's source. A build runs its steps too, with installers that
only record their arguments.
"""

import json
import os
import select
import shutil
import signal
import struct
import subprocess
import sys
import threading
import time
import uuid
from base64 import b64decode, b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

KEY = "e2b_" + "5ec2e7" * 6 + "0000"
RECORDER = '#!/bin/sh\nprintf "%s\\n" "${0##*/}" "$@" >> ~/installed\n'

# As in a real machine, a command's children outlive it. Its stream ends when they all have.
KEEPER = 'exec 3>&2 2>&-; "$@" 2>&3 3>&-; code=$?; while kill -0 -1; do sleep .01; done; exit $code'


def kill_only_the_command(process):
    pid = process.pid
    for _ in ("bubblewrap's init", "the keeper", "the command"):
        pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text().partition(" ")[0])
    os.kill(pid, signal.SIGKILL)


class Machine:
    def __init__(self, folder, request):
        self.id, self.token, self.request = uuid.uuid4().hex, uuid.uuid4().hex, request
        self.folder = folder / self.id
        self.home = self.folder / "home"
        self.workspace = self.home / "workspace"
        (self.folder / "tmp").mkdir(parents=True)
        (self.home / "bin").mkdir(parents=True)
        path = f"/home/user/bin:{Path(sys.executable).parent}:/usr/bin:/bin"
        (self.home / ".profile").write_text(f"export PATH={path}\nprintf 'Welcome!'\n")
        if request.get("templateID") == "bare":  # a Python with no packages
            (self.home / "bin/python3").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
            (self.home / "bin/python3").chmod(0o755)
        self.deadline = time.monotonic() + request.get("timeout", 300)
        self.processes = {}
        self.killed = False

    def start(self, argv, env=(), stdin=False):
        wall = [shutil.which("bwrap"), "--unshare-pid", "--die-with-parent"]
        wall += ["--proc", "/proc", "--dev", "/dev", "--bind", self.folder / "tmp", "/tmp"]
        for it in ("/usr", "/bin", "/lib", "/lib64", "/etc", sys.prefix, sys.base_prefix):
            wall += ["--ro-bind-try", it, it]
        wall += ["--bind", self.home, "/home/user", "--chdir", "/home/user"]
        wall += [] if self.request.get("allow_internet_access", True) else ["--unshare-net"]
        return subprocess.Popen(
            [*wall, "/bin/sh", "-c", KEEPER, "keeper", *argv],
            env={"HOME": "/home/user", **self.request.get("envVars", {}), **dict(env)},
            stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def kill(self):
        self.killed = True
        for process, _ in list(self.processes.values()):
            process.kill()

    def described(self):
        ids = {"sandboxID": self.id, "templateID": self.request["templateID"], "clientID": "c"}
        return {**ids, "envdVersion": "0.6.0", "envdAccessToken": self.token}


class StandIn(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.machines, self.builds, self.sent_in = folder, {}, [], []
        url = f"http://127.0.0.1:{self.server_port}"
        self.environment = {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": KEY}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def running(self):
        return [it for it in list(self.machines.values()) if not it.killed]

    def service_actions(self):
        for machine in self.running:
            if time.monotonic() > machine.deadline:
                machine.kill()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve(self):
        body = self.body()
        if id := self.headers["E2b-Sandbox-Id"]:
            self.server.sent_in.append(str(self.headers).encode() + body)
            self.envd(self.server.machines.get(id), body)
        elif self.headers["X-API-Key"] != KEY:
            self.refuse(401, "Invalid API key")
        else:
            self.control(json.loads(body or "{}"))

    do_GET = do_POST = do_PATCH = do_DELETE = serve

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def reply(self, status, data=None):
        body = b"" if data is None else json.dumps(data).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def refuse(self, status, message):
        self.reply(status, {"code": status, "message": message})

    def control(self, request):
        server = self.server
        match [self.command, *self.path.partition("?")[0].removeprefix("/v2").split("/")[1:]]:
            case ["POST", "sandboxes"] if request["templateID"] == "unknown":
                self.refuse(404, "template 'unknown' not found")
            case ["POST", "sandboxes"]:
                machine = Machine(server.folder, request)
                server.machines[machine.id] = machine
                self.reply(201, machine.described())
            case [_, "sandboxes", id, *_] if server.machines.get(id) not in server.running:
                self.refuse(404, "The sandbox was not found")
            case ["POST", "sandboxes", id, "timeout" | "connect" as action]:
                server.machines[id].deadline = time.monotonic() + request["timeout"]
                found = server.machines[id].described()
                self.reply(*((204,) if action == "timeout" else (200, found)))
            case ["DELETE", "sandboxes", id]:
                server.machines[id].kill()
                self.reply(204)
            case ["GET", "templates", "aliases", name] if server.builds:
                public = any(it["public"] for it in server.builds if it["name"] == name)
                self.reply(200, {"templateID": "t1", "public": public})
            case ["POST", "v3", "templates"]:
                server.builds.append({**request, "public": False})
                ids = {"templateID": "t1", "buildID": "b1", "names": [request["name"]]}
                self.reply(202, {**ids, "public": False, "tags": [], "aliases": []})
            case ["POST", "templates", "t1", "builds", "b1"]:
                server.builds[-1] |= {**request, **self.build(request)}
                self.reply(202)
            case ["GET", "templates", "t1", "builds", "b1", "status"]:
                ids = {"templateID": "t1", "buildID": "b1", "logs": [], "logEntries": []}
                self.reply(200, {**ids, **server.builds[-1]["outcome"]})
            case ["PATCH", "templates", "t1"]:
                server.builds[-1] |= request
                self.reply(200, {"names": [f"team/{server.builds[-1]['name']}"]})
            case _:
                self.refuse(404, "No such route")

    def build(self, request):
        machine = Machine(self.server.folder, {"allow_internet_access": False})
        for name in ("apt-get", "pip", "npm"):
            (machine.home / "bin" / name).write_text(RECORDER)
            (machine.home / "bin" / name).chmod(0o755)
        commands = [it["args"][0] for it in request["steps"]]
        commands += [request[it] for it in ("startCmd", "readyCmd") if it in request]
        for command in commands:
            process = machine.start(["/bin/bash", "-l", "-c", command])
            errors = process.communicate()[1].decode()
            if process.returncode:
                return {"outcome": {"status": "error", "reason": {"message": errors}}}
        return {"outcome": {"status": "ready"}, "machine": machine}

    def envd(self, machine, body):
        method = self.path.removeprefix("/process.Process/")
        if machine is None or machine.killed:
            return self.refuse(502, "The sandbox was not found")
        if self.headers["X-Access-Token"] != machine.token:
            return self.refuse(401, "Invalid access token")
        if method == "/health":
            return self.reply(204)
        if method == "Start":
            return self.run(machine, json.loads(body[5:]))
        if method == "List":
            listed = [{"pid": pid, "config": it} for pid, (_, it) in machine.processes.items()]
            return self.reply(200, {"processes": listed})
        request = json.loads(body)
        try:
            process, _ = machine.processes[request["process"]["pid"]]
            if method == "SendSignal":
                kill_only_the_command(process)
            else:
                process.stdin.write(data := b64decode(request["input"]["stdin"]))
                process.stdin.flush()
                self.server.sent_in.append(data)
        except (KeyError, OSError, ValueError):
            return self.reply(404, {"code": "not_found", "message": "process not found"})
        return self.reply(200, {})

    def run(self, machine, request):
        config = request["process"]
        argv = [config["cmd"], *config["args"]]
        process = machine.start(argv, config.get("envs", {}), request.get("stdin"))
        machine.processes[process.pid] = process, config
        self.send_response(200)
        self.send_header("Content-Type", "application/connect+json")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.frame({"event": {"start": {"pid": process.pid}}})
        pipes = {process.stdout.fileno(): "stdout", process.stderr.fileno(): "stderr"}
        while pipes:
            for pipe in select.select(list(pipes), [], [])[0]:
                if data := os.read(pipe, 2**15):
                    self.frame({"event": {"data": {pipes[pipe]: b64encode(data).decode()}}})
                else:
                    del pipes[pipe]
        with suppress(OSError), process:
            process.wait()
        del machine.processes[process.pid]
        self.close_connection = machine.killed  # a machine that is gone says no last word
        if not machine.killed:
            self.frame({"event": {"end": {"exitCode": process.wait(), "exited": True}}})
            self.frame({}, last=True)

    def frame(self, message, last=False):
        data = json.dumps(message).encode()
        data = struct.pack(">BI", 2 * last, len(data)) + data
        with suppress(OSError):  # a command outlasts its reader
            self.wfile.write(b"%x\r\n%s\r\n%s" % (len(data), data, b"0\r\n\r\n" * last))
