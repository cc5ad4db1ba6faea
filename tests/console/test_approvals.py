import re

from playwright.sync_api import expect
from reading import card, fact, tab_to

from jobs import decide, manifest, propose, state

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


def test_a_proposal_is_approved_by_keyboard_alone(page, server, visit):
    proposal_id = propose(server, manifest("true"))
    visit()
    for target in (
        page.get_by_role("link", name="Approvals"),
        card(page, "Waiting for a decision").get_by_role("link", name=proposal_id),
        page.get_by_role("button", name="Approve"),
    ):
        assert state(server, proposal_id) == "pending"
        tab_to(page, target)
        page.keyboard.press("Enter")
    expect(page.locator(":focus")).to_contain_text("Approved")
    assert state(server, proposal_id) == "approved"


def test_focus_stays_on_its_proposal_while_others_come_and_go(page, server, visit):
    proposal_id, leaving = (propose(server, manifest("true")) for _ in range(2))
    visit("approvals")
    waiting = card(page, "Waiting for a decision")
    tab_to(page, waiting.get_by_role("link", name=proposal_id))
    decide(server, leaving, "deny")
    coming = [propose(server, manifest("true")) for _ in range(2)]
    expect(waiting).to_contain_text(coming[-1])
    expect(waiting).not_to_contain_text(leaving)
    expect(waiting.get_by_role("link", name=proposal_id)).to_be_focused()


def test_every_character_of_every_argument_is_shown_as_text(page, server, visit):
    shown = {
        MARKUP: MARKUP,
        "two words": "two words",
        "a\u202egpj.sh\u2066": "aU+202Egpj.shU+2066",
        "ls\r\n\trm\x1b[2K": r"ls\r\n\trmU+001B[2K",
        "a\u200bb\xa0c\u3164d\ufe0f\U000e0041": "aU+200BbU+00A0cU+3164dU+FE0F U+E0041",
        " padded ": "U+0020paddedU+0020",
        "p\u0430ss U+202E": "p\u0430ss U+202E",
        " " * 20_000 + "tail": "U+0020" + " " * 19_999 + "tail",
    }
    proposal_id = propose(server, manifest("echo", *shown, ""), owner="<b>w\u202e</b>")
    visit(f"approvals/{proposal_id}")
    words = card(page, "Command").get_by_role("listitem")
    expect(words.last).to_have_text("Argument 9(empty)")
    assert words.locator("code").all_text_contents() == ["echo", *shown.values()]
    # A code that was typed does not pass for the character, nor a look-alike for a letter.
    assert words.nth(7).locator("mark").count() == 0
    assert words.locator(".foreign").all_text_contents() == ["\u0430"]
    expect(fact(page, "Owner")).to_have_text("<b>wU+202E</b>")
    # Nothing is pushed out of sight.
    assert words.locator("code").evaluate_all("all => all.every(it => it.scrollWidth <= it.clientWidth)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.get_by_role("link", name="Approvals").click()
    expect(card(page, "All proposals")).to_contain_text("echo <img src=x")
    assert page.locator("main img, main script, main b").count() == 0


def test_right_to_left_words_stay_in_their_stored_order(page, server, visit):
    asked = manifest("sh", "-c", "cat \u05d0 > \u05d1")
    visit(f"approvals/{propose(server, asked)}")
    source, target = (page.get_by_text(name, exact=True).bounding_box() for name in "\u05d0\u05d1")
    assert source["x"] < target["x"]


def test_mounts_targets_and_limits_are_shown(page, server, visit):
    asked = manifest(
        "true",
        mounts=[{"source": ".", "target": "/data"}],
        network={"mode": "allowlist", "allow": [{"host": "packages.test", "port": 8443}]},
        output={"capture_stderr": False},
    )
    visit(f"approvals/{propose(server, asked, workdir='reports')}")
    expect(card(page, "Mounts").get_by_role("cell")).to_have_text(["reports", "/data", "Read only"])
    expect(card(page, "Network").get_by_role("cell")).to_have_text(["packages.test", "8443"])
    limits = ["300 s", "0.5 CPU", "64 MiB", "32", "16 MiB", "2 s", "stdout"]
    expect(card(page, "Limits").locator("dd")).to_have_text(limits)


def test_the_runner_token_cannot_decide(page, server, visit):
    visit(f"approvals/{propose(server, manifest('true'))}", token=server.token)
    expect(page.get_by_text("Sign in with the approver token to decide.")).to_be_visible()
    assert page.locator("main button").count() == 0


def test_a_proposal_is_denied_in_chinese_and_the_language_is_kept(page, server, visit):
    proposal_id = propose(server, manifest("true", "x"))
    visit(f"approvals/{proposal_id}")
    page.get_by_role("button", name="中文").click()
    expect(page.get_by_role("button", name="English")).to_be_focused()
    page.reload()
    expect(page.locator("html")).to_have_attribute("lang", "zh-CN")
    page.get_by_role("button", name="拒绝").click()
    expect(page.locator(":focus")).to_contain_text("已拒绝")
    assert state(server, proposal_id) == "denied"
    labels = page.locator("nav a, h2, dt, th, .badge:not(nav *)").all_text_contents()
    assert {label for label in labels if not re.search("[\u4e00-\u9fff]", label)} == {"CPU"}


def test_older_proposals_are_a_page_away(page, server, visit):
    oldest, *_ = (propose(server, manifest("true")) for _ in range(51))
    visit("approvals")
    expect(card(page, "Waiting for a decision").get_by_role("link")).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(card(page, "Waiting for a decision").get_by_role("link").first).to_have_text(oldest)
