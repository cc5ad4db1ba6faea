import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from harness import certified, done

from leasebox import LeaseboxError, Sandbox, Unreachable
from leasebox._endpoint import find


@contextmanager
def other_service(tls):
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as service:
        service.socket = tls.wrap_socket(service.socket, server_side=True)
        threading.Thread(target=service.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{service.server_port}"
        service.shutdown()


def test_a_local_server_is_found_as_the_command_line_finds_it(server, monkeypatch, tmp_path):
    (tmp_path / "leasebox").mkdir()
    (tmp_path / "leasebox/token").write_bytes(f"\ufeff{server.token}\r\n".encode())
    for name in ("SANDBOX_RUNNER_URL", "SANDBOX_RUNNER_TOKEN", "SANDBOX_STATE_DIR"):
        monkeypatch.setenv(name, "")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("SANDBOX_RUNNER_LISTEN", server.env["SANDBOX_RUNNER_LISTEN"])
    with Sandbox(sandbox_class="lazy") as box:
        assert server.status(box.run_id) == "running"


def test_a_generated_token_is_only_for_this_machine(server):
    assert find("HTTP://LocalHost:1/", None).token == find("[::1]:1", None).token == server.token
    assert find("https://leasebox.invalid", None).token is None
    assert server.token not in repr(find(None, None))


@pytest.mark.parametrize(
    "url", ["ftp://h", "http://me:secret@h", "http://h:port", "http://h/?q", "http://", "h/a b"]
)
def test_a_bad_url_names_its_setting_and_is_not_repeated(url):
    with pytest.raises(ValueError, match="SANDBOX_RUNNER_URL") as raised:
        Sandbox(url=url)
    assert "secret" not in str(raised.value)


def test_a_token_cannot_add_a_header(server):
    with pytest.raises(ValueError, match="SANDBOX_RUNNER_TOKEN"):
        Sandbox(token="x" * 32 + "\r\nhost: other")


async def test_a_server_that_never_answered_is_not_waited_for(client):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(Unreachable, match="leasebox serve"):
            await done(client(url=f"127.0.0.1:{closed.getsockname()[1]}", patience=3600).open())


async def test_https_is_verified_and_another_service_is_told_apart(client, monkeypatch, tmp_path):
    pem = tmp_path / "server.pem"
    with other_service(certified(pem)) as address:
        with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            await done(client(url=f"https://{address}").open())
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        with pytest.raises(LeaseboxError, match=r"\(501\) is not one of leasebox's"):
            await done(client(url=f"https://{address}").open())
