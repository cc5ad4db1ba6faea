import asyncio
import secrets
import signal
import subprocess
from contextlib import asynccontextmanager

import pytest
from harness import BINARY, eventually, soon
from mcp import Client, StdioServerParameters


@asynccontextmanager
async def session(server, *flags, mode="auto"):
    run_id = secrets.token_hex(6)
    command = StdioServerParameters(command=BINARY, args=["mcp", "--name", run_id, *flags], env=server.env)
    async with Client(command, mode=mode) as client:
        yield client, run_id


async def run(client, command, **arguments):
    return (await client.call_tool("run_command", {"command": command, **arguments})).structured_content


async def failure(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_tools_share_one_sandbox_that_goes_with_the_client(server, mode):
    async with session(server, "--workdir", mode, mode=mode) as (client, run_id):
        await client.call_tool("write_file", {"path": "a/in.txt", "content": "é\r\n"})
        result = await run(client, "cat in.txt in.txt > out.txt; pwd; exit 3", cwd="a")
        assert (result["output"], result["exit_code"]) == (f"/home/user/workspace/{mode}/a\n", 3)
        assert (await client.call_tool("read_file", {"path": "a/out.txt"})).content[0].text == "é\r\né\r\n"
    await soon(lambda: not server.containers(run_id))
    assert server.status(run_id) in ("completed", "cancelled")


async def test_the_model_cannot_choose_an_image_mount_class_or_network(server):
    async with session(server, "--class", "busybox") as (client, _):
        tools = (await client.list_tools()).tools
        assert {tool.name: set(tool.input_schema["properties"]) for tool in tools} == {
            "run_command": {"command", "cwd", "timeout_seconds"},
            "read_file": {"path"},
            "write_file": {"path", "content"},
        }
        for field in ("image", "workdir", "class", "network"):
            assert field in await failure(client, "run_command", command="touch ran", **{field: "default"})
        assert (await run(client, "ls; ls /bin/busybox"))["output"] == "/bin/busybox\n"


async def test_the_model_is_told_each_limit_and_failure(server):
    async with session(server) as (client, run_id):
        result = await run(client, r"truncate -s 1T huge; printf '\377' > binary; seq 100000")
        assert (len(result["output"]), result["truncated"]) == (64 << 10, True)
        assert (await run(client, "sleep 300", timeout_seconds=1))["ended_by"] == "timeout"
        assert "timeout_seconds" in await failure(client, "run_command", command="true", timeout_seconds=1e30)
        assert "256 KiB" in await failure(client, "read_file", path="huge")
        assert "UTF-8" in await failure(client, "read_file", path="binary")
        assert "no such file" in await failure(client, "read_file", path="missing")
        assert "may write to" in await failure(client, "write_file", path="/etc/motd", content="")

        server.api("DELETE", f"/v1/runs/{run_id}?uid=cli")
        assert "gets a new one" in await failure(client, "run_command", command="true")
        assert (await run(client, "ls"))["output"] == ""
        server.end(run_id)
        assert "run has ended" in await failure(client, "run_command", command="true")


async def test_a_cancelled_call_stops_its_command(server):
    async with session(server) as (client, _), asyncio.timeout(60):
        sleeper = asyncio.create_task(run(client, "sleep 304", timeout_seconds=3600))
        await run(client, "until pgrep -fx 'sleep 304'; do sleep .1; done")
        sleeper.cancel()
        assert (await run(client, "while pgrep -fx 'sleep 304'; do sleep .1; done"))["exit_code"] == 0


@pytest.mark.parametrize(("term", "code", "status"), [(False, 0, "completed"), (True, 143, "cancelled")])
def test_the_lease_is_released_at_the_end_of_input_or_a_signal(server, term, code, status):
    run_id = secrets.token_hex(6)
    command = [BINARY, "mcp", "--class", "lazy", "--name", run_id]
    with subprocess.Popen(command, env=server.env, stdin=subprocess.PIPE) as process:
        eventually(lambda: server.status(run_id) == "running")
        process.send_signal(signal.SIGTERM) if term else process.stdin.close()
        assert process.wait(60) == code
    assert server.status(run_id) == status
