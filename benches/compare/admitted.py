"""An admitted job, from its start to its receipt."""

import secrets
from collections.abc import Iterator

import ours
from commands import spawn
from figures import Row, faster, race
from wire import IMAGE, MIB, Client, expect

ROUNDS = 20
MANIFEST = {
    "protocol_version": "sandbox_manifest.v1",
    "backend": "docker",
    "command": {"executable": "true"},
    "resources": {"cpu_quota_millis": 1000, "memory_bytes": 256 * MIB, "pids": 64},
    "timeout_seconds": 30,
}


def jobs(binary: str, database: ours.Postgres) -> Iterator[Row]:
    token = secrets.token_hex(32)
    settings = {"SANDBOX_DATABASE_URL": database.url, "SANDBOX_JOBS": "true", "SANDBOX_APPROVER_TOKEN": token}
    with ours.server(binary, 0, **settings) as server:
        run, runner = server.lease(), server.client
        approver = Client(runner.port, {"Authorization": f"Bearer {token}"})

        def admit() -> str:
            proposal = runner.call(
                "POST", "/v1/jobs/proposals", ours.HOLDER | {"run_id": run, "manifest": MANIFEST}
            )
            named = {"proposal_id": proposal["proposal_id"]}
            approver.call("POST", "/v1/jobs/approvals", named | {"decision": "approve"})
            runner.headers["Idempotency-Key"] = proposal["proposal_id"]
            return str(runner.call("POST", "/v1/jobs/admissions", named)["admission_id"])

        admitted = [admit() for _ in range(ROUNDS + 2)]

        def run_next() -> None:
            job = runner.headers["Idempotency-Key"] = admitted.pop()
            runner.call("POST", "/v1/jobs/starts", {"admission_id": job})
            status = runner.call("GET", f"/v1/jobs/{job}?wait=30")
            expect((status["outcome"], status["cleanup_complete"]), ("succeeded", True))

        mine, theirs = race(
            ROUNDS, run_next, lambda: spawn(["docker", "run", "--rm", "--network=none", IMAGE, "true"])
        )
    yield faster("A trivial job, start to receipt", mine, "`docker run --rm`", theirs, 1)
