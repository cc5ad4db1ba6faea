import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import Error, expect

from jobs import APPROVER_TOKEN, manifest, propose, state


@pytest.fixture
def other_site(page, tmp_path):
    """A second tab of the same profile, at another loopback origin."""
    (tmp_path / "index.html").write_text("<!doctype html><title>Another site</title>")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        tab = page.context.new_page()
        tab.goto(f"http://127.0.0.1:{site.server_port}/")
        yield tab
        site.shutdown()


@pytest.mark.parametrize("token", ["w" * 32, "令牌"])
def test_a_wrong_token_is_refused_and_not_kept(page, server, token):
    page.goto(server.url)
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("The server does not accept this token.")
    assert page.url == f"{server.url}/console/"
    assert page.evaluate("sessionStorage.length") == 0


def test_the_token_travels_only_in_a_header_and_lasts_until_signing_out(page, server, visit):
    requests = []
    page.on("request", lambda request: requests.append(request))
    visit(token=f" {APPROVER_TOKEN}\n")
    page.reload()
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    assert all(it.url.startswith(f"{server.url}/") and APPROVER_TOKEN not in it.url for it in requests)
    assert {it.headers["authorization"] for it in requests if "/v1/" in it.url} == {
        f"Bearer {APPROVER_TOKEN}"
    }
    assert page.context.storage_state() == {"cookies": [], "origins": []}

    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_label("Token")).to_be_empty()


def test_the_policy_lets_no_string_become_markup(page, server):
    tab = page.context.new_page()
    assert "default-src 'none'" in tab.goto(server.url).headers["content-security-policy"]
    with pytest.raises(Error, match="TrustedHTML"):
        tab.evaluate("document.body.innerHTML = '<b>'")


def test_another_site_cannot_approve_read_or_frame(page, server, visit, other_site):
    proposal_id = propose(server, manifest("true"))
    visit(f"approvals/{proposal_id}")
    approvals = f"{server.url}/v1/jobs/approvals"
    post = "([url, body, more]) => fetch(url, {method: 'POST', body: JSON.stringify(body), ...more}).then(() => {})"
    approval = {"proposal_id": proposal_id, "decision": "approve"}

    with other_site.expect_response(approvals) as blind:
        other_site.evaluate(post, [approvals, approval, {"mode": "no-cors", "credentials": "include"}])
    assert blind.value.status == 401
    # Even with the right token, the browser is not given leave to send it.
    with pytest.raises(Error, match="Failed to fetch"):
        other_site.evaluate(
            post, [approvals, approval, {"headers": {"authorization": f"Bearer {APPROVER_TOKEN}"}}]
        )
    with pytest.raises(Error, match="Failed to fetch"):
        other_site.evaluate("url => fetch(url)", f"{server.url}/healthz")
    assert state(server, proposal_id) == "pending"

    frame = "src => document.body.append(Object.assign(document.createElement('iframe'), {src}))"
    with other_site.expect_event("requestfailed", lambda it: "/console/" in it.url) as framing:
        other_site.evaluate(frame, page.url)
    assert "BLOCKED_BY_RESPONSE" in framing.value.failure

    with page.context.expect_page() as opened:
        other_site.evaluate("url => { window.opened = open(url) }", page.url)
    expect(opened.value.get_by_label("Token")).to_be_visible()
    other_site.wait_for_function("opened.closed")
