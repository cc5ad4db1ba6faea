import io
import json
from pathlib import Path

import pytest
from agents import RunConfig, Runner
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig, errors
from agents.sandbox.capabilities import Filesystem, Shell
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall

from leasebox.openai_agents import LeaseboxSandboxClient

PATCH = "*** Begin Patch\n*** Update File: sum.py\n@@\n-print(2 - 3)\n+print(2 + 3)\n*** End Patch\n"


def shell(call_id, **arguments):
    return [function_call("exec_command", {"yield_time_ms": 60_000, **arguments}, call_id=call_id)]


async def test_an_agent_patches_and_runs_a_file_and_its_run_ends(server, tmp_path):
    model = ScriptedModel(
        [
            [ResponseCustomToolCall(type="custom_tool_call", name="apply_patch", call_id="a", input=PATCH)],
            shell("b", cmd='echo "$GREETING $(python3 sum.py) $(id -u) $LEASEBOX_RUN_ID"'),
            shell("c", cmd="sleep 300", yield_time_ms=100),
            [assistant_message("done")],
        ]
    )
    manifest = Manifest(
        entries={"sum.py": File(content=b"print(2 - 3)\n")}, environment={"value": {"GREETING": "hi"}}
    )
    agent = SandboxAgent(
        name="coder", model=model, default_manifest=manifest, capabilities=[Shell(), Filesystem()]
    )
    sandbox = SandboxRunConfig(client=LeaseboxSandboxClient(), snapshot=LocalSnapshotSpec(base_path=tmp_path))
    result = await Runner.run(agent, "Fix it.", run_config=RunConfig(sandbox=sandbox, tracing_disabled=True))

    _, ran, slept = (item.output for item in result.new_items if item.type == "tool_call_output_item")
    greeting, total, uid, run_id = ran.split()[-4:]
    assert (greeting, total) == ("hi", "5")
    assert uid != "0"
    assert "timed out" in slept
    assert result.final_output == "done"
    assert server.status(run_id) == "completed"


async def test_a_session_resumes_in_its_sandbox_or_else_from_its_snapshot(server, tmp_path):
    client = LeaseboxSandboxClient()
    manifest = Manifest(entries={"key": File(content=b"ephemeral-secret", ephemeral=True)})
    first = await client.create(manifest=manifest, snapshot=LocalSnapshotSpec(base_path=tmp_path))
    async with first:
        await first.write(Path("deep/note"), io.BytesIO(b"\xff kept"))
        await first.exec("touch /tmp/here")
        saved = json.dumps(client.serialize_session_state(first.state))
        twin = await client.resume(client.deserialize_session_state(json.loads(saved)))
        await twin.start()
        assert (await twin.exec("test -e /tmp/here")).ok()
    await client.delete(twin)
    assert not await first.running()
    [snapshot] = tmp_path.glob("*.tar")
    assert b"ephemeral-secret" not in snapshot.read_bytes()

    async with await client.resume(client.deserialize_session_state(json.loads(saved))) as second:
        assert second.state.run_id != first.state.run_id
        assert (await second.read(Path("deep/note"))).read() == b"\xff kept"
        assert (await second.read(Path("key"))).read() == b"ephemeral-secret"


async def test_a_session_fails_in_the_terms_of_the_sdk(server):
    async with await LeaseboxSandboxClient().create() as session:
        result = await session.exec("ln -s /etc out; echo a; echo b >&2; exit 3")
        assert (result.stdout, result.stderr, result.exit_code) == (b"a\n", b"b\n", 3)
        with pytest.raises(errors.WorkspaceReadNotFoundError):
            await session.read(Path("missing"))
        with pytest.raises(errors.InvalidManifestPathError):
            await session.read(Path("out/passwd"))
        with pytest.raises(ValueError, match="one user"):
            await session.exec("id", user="root")
        server.end(session.state.run_id)
        with pytest.raises(errors.ExecTransportError):
            await session.exec("true")
