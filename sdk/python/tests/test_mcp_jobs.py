import pytest
from harness import serving
from jobs import JOBS_ON, decide, keyed, manifest, propose, state
from mcp import MCPError
from test_mcp import failure, session

TOOL = "sandbox_docker_run_propose"


@pytest.fixture(scope="module")
def with_jobs():
    with serving(**JOBS_ON) as server:
        yield server


async def ask(client, **arguments):
    result = await client.call_tool(TOOL, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def test_the_tool_is_offered_only_where_jobs_are_enabled(server, with_jobs):
    async with session(with_jobs, "--class", "lazy") as (client, _):
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert set(tools) == {"run_command", "read_file", "write_file", TOOL}
        assert set(tools[TOOL].input_schema["properties"]) == {"manifest", "proposal_id"}
    async with session(server, "--class", "lazy") as (client, _):
        assert TOOL not in [tool.name for tool in (await client.list_tools()).tools]
        with pytest.raises(MCPError, match="not found"):
            await client.call_tool(TOOL, {"manifest": manifest("true")})


async def test_a_proposal_is_admitted_once_after_its_approval_and_never_started(with_jobs):
    async with session(with_jobs, "--class", "lazy") as (client, run_id):
        first = await ask(client, manifest=manifest("true"))
        proposal_id = first["proposal_id"]
        assert (first["state"], first["allowed"]) == ("pending", False)
        assert first["reason_code"] == "approval_required"
        assert await ask(client, proposal_id=proposal_id) == first

        decide(with_jobs, proposal_id, "approve")
        admitted = await ask(client, proposal_id=proposal_id)
        assert (admitted["state"], admitted["allowed"]) == ("admitted", True)
        again = await ask(client, proposal_id=proposal_id)
        assert (again["allowed"], again["admission_id"]) == (False, admitted["admission_id"])

        (job,) = with_jobs.api("GET", f"/v1/jobs?run_id={run_id}")["items"]
        assert [event["step"] for event in job["events"]] == ["admitted"]
        assert keyed(with_jobs, "starts?wait=50", admission_id=job["admission_id"])["outcome"] == "succeeded"


async def test_a_denied_proposal_is_not_admitted(with_jobs):
    async with session(with_jobs, "--class", "lazy") as (client, _):
        proposal_id = (await ask(client, manifest=manifest("true")))["proposal_id"]
        decide(with_jobs, proposal_id, "deny")
        answer = await ask(client, proposal_id=proposal_id)
        assert (answer["state"], answer["allowed"]) == ("denied", False)


async def test_the_model_cannot_approve_or_use_the_approval_of_another_run(with_jobs):
    foreign = propose(with_jobs, manifest("true"))
    decide(with_jobs, foreign, "approve")
    async with session(with_jobs, "--class", "lazy") as (client, run_id):
        assert "this session" in await failure(client, TOOL, proposal_id=foreign)
        assert "either" in await failure(client, TOOL)
        assert "either" in await failure(client, TOOL, manifest=manifest("true"), proposal_id=foreign)
        assert "decision" in await failure(client, TOOL, manifest=manifest("true"), decision="approve")
        assert "image" in await failure(client, TOOL, manifest=manifest("true", image="other"))
        assert "timeout_seconds" in await failure(client, TOOL, manifest=manifest("true", timeout_seconds=0))
    assert state(with_jobs, foreign) == "approved"
    assert with_jobs.api("GET", f"/v1/jobs/proposals?run_id={run_id}")["items"] == []
