"""A real `leasebox serve`, and a relay to it that drops connections."""

import asyncio
import hashlib
import inspect
import json
import os
import random
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

REPOSITORY = Path(__file__).parents[3]
BINARY = os.environ.get("LEASEBOX_TEST_BINARY") or str(REPOSITORY / "target/debug/leasebox")


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return outcome


async def soon(condition):
    return await asyncio.to_thread(eventually, condition)


async def done(outcome):
    """Lets one test drive both clients."""
    return await outcome if inspect.isawaitable(outcome) else outcome


def private_loopback():
    return ".".join(["127", *(str(random.randint(1, 254)) for _ in range(3))])


def certified(pem):
    """A TLS server's context for 127.0.0.1, with a new certificate that clients can trust as `pem`."""
    key = pem.with_suffix(".key")
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", pem], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem, key)
    return tls


class Server:
    def __init__(self, state, classes, settings):
        # With a loopback address to itself, a server finds its port still free when it restarts.
        host = private_loopback()
        with socket.create_server((host, 0)) as probe:
            self.address = probe.getsockname()
        self.state, self.url = state, f"http://{host}:{self.address[1]}"
        self.env = {
            "PATH": os.environ["PATH"],
            "SANDBOX_STATE_DIR": str(state),
            "SANDBOX_RUNNER_LISTEN": f"{host}:{self.address[1]}",
            "SANDBOX_CONTAINER_IMAGE": "leasebox-sandbox:dev",
            "SANDBOX_CLASSES": str(classes),
            **settings,
        }

    def start(self):
        self.process = subprocess.Popen(["setpriv", "--pdeathsig", "KILL", BINARY, "serve"], env=self.env)

        def listens():
            assert self.process.poll() is None, "the server exited"
            with suppress(OSError), socket.create_connection(self.address):
                return True

        eventually(listens)
        self.token = (self.state / "token").read_text().strip()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def api(self, method, path, body=None, headers=None):
        connection = HTTPConnection(*self.address, timeout=60)
        usual = {"authorization": f"Bearer {self.token}", "content-type": "application/json"}
        connection.request(method, path, body and json.dumps(body), usual | (headers or {}))
        with connection.getresponse() as reply:
            body = json.load(reply)
        connection.close()
        return body

    def status(self, run_id):
        return self.api("GET", f"/v1/leases/{run_id}").get("status")

    def end(self, run_id):
        """Ends a run behind its worker's back."""
        lease = self.api("GET", f"/v1/leases/{run_id}")
        self.api("DELETE", f"/v1/runs/{run_id}/lease?uid={lease['uid']}&owner={lease['owner']}")

    def containers(self, run_id=None):
        scope = hashlib.sha256(bytes(self.state / "data")).hexdigest()[:24]
        labels = [f"scope={scope}", *([f"run_id={run_id}"] if run_id else [])]
        filters = [f"--filter=label=leasebox.{label}" for label in labels]
        return subprocess.check_output(["docker", "ps", "--all", "--quiet", *filters], text=True).split()


@contextmanager
def serving(classes=REPOSITORY / "tests/support/classes.yaml", **settings):
    with TemporaryDirectory(prefix="leasebox-test-") as directory:
        server = Server(Path(directory), classes, settings)
        server.start()
        try:
            yield server
        finally:
            server.kill()
            if left := server.containers():
                subprocess.run(["docker", "rm", "--force", *left], capture_output=True, check=False)


class Relay:
    """Passes bytes on to a server, until told to cut a connection."""

    def __init__(self, server):
        self.cuts = 0
        self._server, self._allowance = server, {}
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, direction, after):
        """Once, when more than `after` bytes of "requests" or "replies" have come."""
        self._allowance[direction] = after

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(self._server.address)
                for way in (("requests", near, far), ("replies", far, near)):
                    threading.Thread(target=self._pass, args=way, daemon=True).start()

    def _pass(self, direction, source, sink):
        with source, suppress(OSError):
            while (data := source.recv(1 << 16)) and self._allows(direction, len(data)):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def _allows(self, direction, size):
        left = self._allowance.pop(direction, float("inf")) - size
        if left < 0:
            self.cuts += 1
        elif left < float("inf"):
            self._allowance[direction] = left
        return left >= 0
