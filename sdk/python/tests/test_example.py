import subprocess
import sys

from harness import REPOSITORY, private_loopback, serving

EXAMPLES = REPOSITORY / "examples"


def test_the_example_clones_installs_edits_tests_serves_and_fetches(tmp_path, capfd):
    host, classes = private_loopback(), tmp_path / "classes.yaml"
    classes.write_text((EXAMPLES / "classes.yaml").read_text().replace("127.0.0.2", host))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, EXAMPLES / "origin.py", host], **pipes) as origin,
        serving(classes) as server,
    ):
        assert origin.stdout.readline().startswith(b"Serving")
        sources = [f"--repository=http://{host}:8001/shop.git", f"--index=http://{host}:8002/"]
        work = [sys.executable, EXAMPLES / "work.py", *sources]
        subprocess.check_call(work, cwd=tmp_path, env=server.env)
        assert [lease["status"] for lease in server.api("GET", "/v1/leases")["items"]] == ["completed"]

    lines = capfd.readouterr().out.splitlines()
    assert lines[:3] == ["interfaces: lo", "CapEff:\t0000000000000000", "the tests exit with 1"]
    assert lines[-2:] == ["the tests exit with 0", "the shop is open"]
    assert (tmp_path / "results/total.txt").read_text() == "$10.99\n"
    assert "+    return cents.show(sum(price * count" in (tmp_path / "results/fix.patch").read_text()
