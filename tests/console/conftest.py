import ctypes
import fcntl
import shutil
import socket
import struct

import pytest
from harness import serving
from playwright.sync_api import expect, sync_playwright

from jobs import APPROVER_TOKEN, JOBS_ON

CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1
PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    """With root's rights, all that the tests start gets a network with no way out.

    No flag stops Chromium from asking the kernel for a route to a public IPv6 address.
    """
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0, "the console's tests need root"
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


@pytest.fixture(scope="session")
def server():
    with serving(**JOBS_ON) as server:
        yield server


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "run scripts/ensure chromium"
    # No name resolves, and all but loopback goes to a proxy: a port of ours on which nothing listens.
    with socket.socket() as dead_end, sync_playwright() as playwright:
        dead_end.bind(("127.0.0.1", 0))
        flags = [
            f"--proxy-server=127.0.0.1:{dead_end.getsockname()[1]}",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
        ]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser):
    """A tab of a new profile. An uncaught error, a dialog or a breach of the policy fails the test."""
    with browser.new_context(locale="en-US") as context:
        context.set_default_timeout(PATIENCE_MS)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        assert not faults


@pytest.fixture
def visit(page, server):
    """Opens an address of the console, and signs in by keyboard."""

    def visit(address="", token=APPROVER_TOKEN, server=server):
        page.goto(f"{server.url}/#/{address}")
        expect(page.get_by_label("Token")).to_be_focused()
        page.keyboard.insert_text(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()

    return visit
