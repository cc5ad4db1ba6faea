"""What a worker and an approver do with jobs, over HTTP."""

import secrets

APPROVER_TOKEN = secrets.token_hex(16)
JOBS_ON = {"SANDBOX_JOBS": "true", "SANDBOX_APPROVER_TOKEN": APPROVER_TOKEN}


def manifest(executable, *arguments, **fields):
    return {
        "protocol_version": "sandbox_manifest.v1",
        "backend": "docker",
        "command": {"executable": executable, "arguments": arguments},
        "resources": {"cpu_quota_millis": 500, "memory_bytes": 64 << 20, "pids": 32},
        "timeout_seconds": 300,
        **fields,
    }


def propose(server, manifest, **lease):
    """Proposes in a new run, which has no sandbox of its own."""
    run_id, holder = f"run-{secrets.token_hex(4)}", {"uid": "ada", "owner": "worker-1"}
    lease = {**holder, "class": "lazy", "ttl_seconds": 3600, **lease}
    server.api("PUT", f"/v1/runs/{run_id}/lease", lease)
    holder = {name: lease[name] for name in holder}
    proposal = server.api("POST", "/v1/jobs/proposals", {"run_id": run_id, "manifest": manifest, **holder})
    assert "proposal_id" in proposal, proposal
    return proposal["proposal_id"]


def state(server, proposal_id):
    return server.api("GET", f"/v1/jobs/proposals/{proposal_id}")["state"]


def decide(server, proposal_id, decision):
    body = {"proposal_id": proposal_id, "decision": decision}
    server.api("POST", "/v1/jobs/approvals", body, {"authorization": f"Bearer {APPROVER_TOKEN}"})


def admit(server, proposal_id):
    decide(server, proposal_id, "approve")
    return keyed(server, "admissions", proposal_id=proposal_id)["admission_id"]


def keyed(server, step, **body):
    return server.api("POST", f"/v1/jobs/{step}", body, {"idempotency-key": secrets.token_hex(8)})
