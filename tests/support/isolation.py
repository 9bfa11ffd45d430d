"""Programs that listen on every interface run in a network namespace that has only loopback."""

import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

_ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def isolated(*command):
    try:
        subprocess.run([*_ISOLATED, "true"], check=True, capture_output=True)
    except OSError, subprocess.CalledProcessError:
        pytest.skip("needs unshare, ip and the right to make a network namespace")
    return [*_ISOLATED, *map(str, command)]


@contextmanager
def forwarding(listen_at, target):
    """Each is a host and port, or the path of a Unix socket, which reaches across namespaces."""

    def family(address):
        return socket.AF_UNIX if isinstance(address, str) else socket.AF_INET

    def copy(source, sink):
        with suppress(OSError), source:
            while data := source.recv(2**16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def serve():
        with suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.socket(family(target))
                far.connect(target)
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=copy, args=pair, daemon=True).start()

    with socket.create_server(listen_at, family=family(listen_at)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield
