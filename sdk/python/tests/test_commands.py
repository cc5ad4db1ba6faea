import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import done, eventually, serving, soon

from leasebox import AsyncSandbox, CommandFailed, Refused, Sandbox


def runs(box, pattern):
    return box.run(["pgrep", "-fx", pattern]).exit_code == 0


async def test_a_result_has_the_output_in_order_and_the_exit_code(box):
    result = await done(box.run("echo a; echo 你 >&2; printf c; exit 7"))
    assert (result.output, result.exit_code, result.ended_by, result.truncated) == (
        "a\n你\nc",
        7,
        "exit",
        False,
    )


@pytest.mark.parametrize(
    ("command", "options", "output"),
    [
        (["printf", "%s", "$HOME; *"], {}, "$HOME; *"),
        ("print(6 * 7)", {"python": True}, "42\n"),
        ("cat", {"stdin": "é"}, "é"),
        ("wc -c", {"stdin": bytes(3 << 20)}, "3145728\n"),
        ('echo "$A" "$PWD"', {"env": {"A": "x\ny"}, "cwd": "/tmp"}, "x\ny /tmp\n"),
        ("echo 123456", {"output_budget": 3}, "123"),
    ],
    ids=["argv", "python", "text", "bytes", "env", "budget"],
)
async def test_each_option_reaches_the_command(box, command, options, output):
    assert (await done(box.run(command, **options))).output == output


async def test_check_raises_with_the_result_and_escapes_its_output(box):
    with pytest.raises(CommandFailed, match=r"124 \(timeout\)") as raised:
        await done(box.run(["sh", "-c", r"printf '\033[2J'; sleep 300"], timeout=1, check=True))
    assert "\033" not in str(raised.value)
    assert raised.value.result.exit_code == 124


async def test_bad_input_names_its_cause(box):
    with pytest.raises(TypeError, match="timout"):
        await done(box.run("true", timout=1))
    with pytest.raises(Refused, match="cwd does not exist"):
        await done(box.run("true", cwd="/nowhere"))
    with pytest.raises(Refused, match="timeout_seconds"):
        await done(box.run("true", timeout=1e30))
    with pytest.raises(Refused, match="4 MiB"):
        await done(box.run("#" * (5 << 20)))


async def test_a_command_whose_reply_is_lost_runs_once(box, relay):
    relay.cut("replies", after=0)
    assert (await done(box.run("echo ran >> count; cat count"))).output == "ran\n"
    assert relay.cuts == 1


def test_a_command_runs_once_through_a_restart_of_the_server():
    with (
        serving() as server,
        Sandbox(workdir="w", url=server.url, token=server.token, patience=120) as box,
        ThreadPoolExecutor() as threads,
    ):
        workdir = server.state / "data/shared/sdk/workspace/w"
        result = threads.submit(box.run, "echo ran >> count; until [ -e go ]; do sleep .1; done; cat count")
        eventually((workdir / "count").exists)
        server.kill()
        (workdir / "go").touch()
        server.start()
        assert result.result().output == "ran\n"


def test_threads_share_a_sandbox_and_wait_for_its_places(shared):
    with ThreadPoolExecutor(16) as threads:
        outputs = threads.map(lambda n: shared.run(["echo", str(n)]).output, range(100))
        assert list(outputs) == [f"{n}\n" for n in range(100)]


async def test_tasks_share_a_sandbox_and_a_cancelled_one_stops_its_command(shared):
    async with AsyncSandbox(shared.run_id, owner=shared.owner, lease=False) as box:
        sleeper = asyncio.create_task(box.run(["sleep", "301"]))
        results = await asyncio.gather(*(box.run(["echo", str(n)]) for n in range(20)))
        assert [result.output for result in results] == [f"{n}\n" for n in range(20)]
        await soon(lambda: runs(shared, "sleep 301"))
        sleeper.cancel()
        with pytest.raises(asyncio.CancelledError):
            await sleeper
    assert not runs(shared, "sleep 301")


def test_ctrl_c_stops_the_command(shared):
    def interrupt():
        eventually(lambda: runs(shared, "sleep 302"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    # A test run in the background inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        shared.run(["sleep", "302"])
    assert not runs(shared, "sleep 302")
