from harness import serving
from playwright.sync_api import expect
from reading import card, fact

from jobs import admit, keyed, manifest, propose

PAGE = "<script>alert(1)</script>"


def test_the_overview_shows_readiness_and_classes(page, visit):
    visit()
    expect(fact(page, "Readiness")).to_have_text(["Ready", "Ready"])
    expect(fact(page, "Admitted jobs")).to_have_text("On")
    expect(card(page, "Classes").get_by_role("row", name="small-busybox")).to_contain_text("64Mi")


def test_what_is_off_missing_or_away_is_said(page, visit):
    with serving(SANDBOX_CONTAINER_IMAGE="leasebox-absent:test") as server:
        visit(token=server.token, server=server)
        expect(fact(page, "Readiness")).to_have_text(["Unavailable", "Off"])
        expect(card(page, "Sandboxes")).to_contain_text("image_unavailable")
        page.get_by_role("link", name="Jobs").click()
        expect(page.get_by_role("alert")).to_contain_text("SANDBOX_JOBS=true")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_a_sandbox_appears_with_its_events_and_goes_with_its_run(page, server, visit):
    visit("sandboxes")
    lease = {"uid": "ada", "owner": PAGE, "class": "busybox", "ttl_seconds": 3600}
    server.api("PUT", "/v1/runs/watched/lease", lease)
    row = page.get_by_role("row", name="watched")
    expect(row.locator(".badge")).to_have_text("Ready")
    row.get_by_role("link").click()
    expect(fact(page, "Owner")).to_have_text(PAGE)
    events = server.api("GET", "/v1/sandboxes/watched")["status"]["events"]
    expect(card(page, "Events")).to_contain_text(events[-1]["message"])

    server.api("PUT", "/v1/runs/ending/lease", {**lease, "owner": "worker-1"})
    page.get_by_role("link", name="Sandboxes").click()
    expect(page.get_by_role("link", name="ending")).to_be_visible()
    server.end("ending")
    expect(page.get_by_role("link", name="ending")).to_be_hidden()


def test_a_job_gets_its_receipt_logs_and_artifacts_that_only_download(page, server, visit):
    script = r'mkdir /output/a; printf %s "$0" | tee "/output/a/#1 100%.html"; printf "\033[2J\n" >&2'
    job_id = admit(server, propose(server, manifest("sh", "-c", script, PAGE)))
    visit("jobs")
    page.get_by_role("link", name=job_id).click()
    expect(card(page, "Receipt")).to_contain_text("once the job has ended")
    keyed(server, "starts", admission_id=job_id)

    expect(fact(page, "Outcome")).to_have_text("Succeeded")
    expect(fact(page, "Exit code")).to_have_text("0")
    expect(fact(page, "Cleanup")).to_have_text("Complete")
    expect(card(page, "Ledger").get_by_role("row").last).to_contain_text("Receipt written")
    expect(card(page, "Logs").locator("pre")).to_have_text([PAGE, "U+001B[2J"])
    with page.expect_download() as download:
        page.get_by_role("button", name="Download a/#1 100%.html").click()
    assert (download.value.suggested_filename, download.value.path().read_text()) == ("#1 100%.html", PAGE)
    assert page.context.pages == [page]


def test_a_cancelled_job_says_why_it_has_no_artifacts(page, server, visit):
    job_id = admit(server, propose(server, manifest("true")))
    job = keyed(server, "cancellations?wait=50", admission_id=job_id)
    visit(f"jobs/{job_id}")
    expect(fact(page, "Outcome")).to_have_text("Cancelled")
    expect(card(page, "Artifacts")).to_contain_text(job["output_withheld"]["detail"])
