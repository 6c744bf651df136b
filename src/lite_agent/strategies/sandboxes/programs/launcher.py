"""Sets limits, relays a port to the proxy, and becomes the command: `NAME=VALUE... -- ARGV...`.

A name is that of a resource limit, or `relay` with the value `PORT:SOCKET`.
"""

import os
import resource
import signal
import sys


def _start_relay(port: int, path: str) -> None:
    import socket
    from contextlib import suppress
    from threading import Thread

    def copy(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def relay(client: socket.socket) -> None:
        with client, socket.socket(socket.AF_UNIX) as proxy:
            proxy.connect(path)
            upload = Thread(target=copy, args=(client, proxy))
            upload.start()
            copy(proxy, client)
            upload.join()

    with socket.create_server(("127.0.0.1", port)) as listener:
        if child := os.fork():
            os.waitpid(child, 0)
            return
        try:
            if os.fork() == 0:  # a grandchild, so that the command never waits for it
                os.setsid()
                nowhere = os.open(os.devnull, os.O_RDWR)
                for stream in (0, 1, 2):
                    os.dup2(nowhere, stream)
                while True:
                    Thread(target=relay, args=(listener.accept()[0],)).start()
        finally:
            os._exit(0)


def _lower(limit: int, value: int) -> None:
    ceiling = resource.getrlimit(limit)[1]
    if ceiling != resource.RLIM_INFINITY:
        value = min(value, ceiling)
    resource.setrlimit(limit, (value, value))


def _main(arguments: list[str]) -> int:
    split = arguments.index("--")
    options = dict(option.split("=", 1) for option in arguments[:split])
    argv = arguments[split + 1 :]
    if relay := options.pop("relay", None):
        port, path = relay.split(":", 1)
        _start_relay(int(port), path)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
        signal.signal(number, signal.SIG_DFL)
    for name, value in options.items():
        _lower(getattr(resource, name), int(value))
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
