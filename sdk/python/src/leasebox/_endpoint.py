"""Finds the server and its token, by the rules of the command line."""

import os
import ssl
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import SplitResult, urlsplit


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    authority: str
    prefix: str
    tls: ssl.SSLContext | None
    token: str | None = field(repr=False)


def find(url: str | None, token: str | None) -> Endpoint:
    if given := _setting("SANDBOX_RUNNER_URL", url):
        server = _split("SANDBOX_RUNNER_URL", given)
    else:
        server = _listen()
        if server.hostname in ("0.0.0.0", "::"):
            server = server._replace(netloc=f"127.0.0.1:{server.port}")
    host, secure = server.hostname or "", server.scheme == "https"
    return Endpoint(
        host=host,
        port=server.port or (443 if secure else 80),
        authority=server.netloc,
        prefix=server.path.rstrip("/"),
        tls=ssl.create_default_context() if secure else None,
        token=_token(token, host),
    )


def _setting(name: str, given: str | None = None) -> str:
    return (given or os.environ.get(name, "")).strip()


def _listen() -> SplitResult:
    return _split("SANDBOX_RUNNER_LISTEN", _setting("SANDBOX_RUNNER_LISTEN") or "127.0.0.1:8090")


def _split(name: str, text: str) -> SplitResult:
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        is_plain = all("!" <= char <= "~" and char not in "@?#" for char in text)
        if is_plain and url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    except ValueError:
        pass
    # The text is not repeated: it may hold a password.
    raise ValueError(f"{name}: give http[s]://HOST[:PORT][/PATH], with no user, password or query")


def _token(given: str | None, host: str) -> str | None:
    if token := _setting("SANDBOX_RUNNER_TOKEN", given):
        return _checked("SANDBOX_RUNNER_TOKEN", token)
    # A token that a server on this machine generated is never sent elsewhere.
    if not _is_local(host):
        return None
    file = _state_dir() / "token"
    try:
        return _checked(str(file), file.read_text("utf-8-sig", "replace").strip())
    except FileNotFoundError:
        return None


def _checked(source: str, token: str) -> str:
    if not (32 <= len(token) <= 4096 and token.isascii() and token.isprintable()):
        raise ValueError(f"{source}: a token is one line of 32 to 4096 printable ASCII characters")
    return token


def _is_local(host: str) -> bool:
    try:
        return ip_address(host).is_loopback or host == _listen().hostname
    except ValueError:
        return host == "localhost"


def _state_dir() -> Path:
    # The XDG specification has a relative path ignored.
    base = _setting("XDG_STATE_HOME")
    default = f"{base if base.startswith('/') else '~/.local/state'}/leasebox"
    return Path(_setting("SANDBOX_STATE_DIR") or default).expanduser()
