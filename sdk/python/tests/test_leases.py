import gc
import pickle
import time
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from harness import done, eventually, serving, soon

from leasebox import AsyncSandbox, LeaseLost, Refused, Sandbox, SandboxReplaced


@asynccontextmanager
async def held(box):
    async with AsyncExitStack() as stack:
        yield (
            await stack.enter_async_context(box)
            if isinstance(box, AsyncSandbox)
            else stack.enter_context(box)
        )


def is_lost(box):
    try:
        box.raise_if_lost()
    except LeaseLost:
        return True


async def test_the_sandbox_lasts_as_long_as_the_block(client, server):
    async with held(client(workdir="a b", uid="ada")) as box:
        assert (await done(box.run("pwd; echo kept > file"))).output == "/home/user/workspace/a b\n"
        assert server.containers(box.run_id)
    assert server.status(box.run_id) == "completed"
    assert (server.state / "data/shared/ada/workspace/a b/file").read_text() == "kept\n"
    await soon(lambda: not server.containers(box.run_id))
    with pytest.raises(RuntimeError, match="not open"):
        await done(box.run("true"))


@pytest.mark.parametrize(("error", "status"), [(ValueError, "failed"), (KeyboardInterrupt, "cancelled")])
async def test_an_error_passes_through_and_sets_the_status(client, server, error, status):
    with pytest.raises(error):
        async with held(client(sandbox_class="lazy")) as box:
            raise error
    assert server.status(box.run_id) == status


async def test_the_lease_is_renewed_even_while_the_event_loop_is_blocked(server):
    async with AsyncSandbox(ttl=4) as box:
        began = time.monotonic()
        eventually(lambda: time.monotonic() > began + 5)
        assert (await box.run("echo alive")).output == "alive\n"


async def test_a_lost_lease_is_raised_by_the_next_call(client, server):
    with pytest.raises(LeaseLost, match="run_terminal") as raised:
        async with held(client(sandbox_class="lazy")) as box:
            server.end(box.run_id)
            await done(box.run("true"))
    assert pickle.loads(pickle.dumps(raised.value)).reason == "run_terminal"


async def test_a_loss_that_no_call_met_is_raised_on_leaving(client, server):
    with pytest.raises(LeaseLost, match="run_terminal"):
        async with held(client(sandbox_class="lazy", ttl=6)) as box:
            server.end(box.run_id)
            await soon(lambda: is_lost(box))


def test_a_lease_is_lost_when_the_server_stays_away():
    with serving() as server:
        box = Sandbox(sandbox_class="lazy", ttl=2, url=server.url, token=server.token)
        with pytest.raises(LeaseLost, match="not renewed for 2 s"), box:
            server.kill()
            eventually(lambda: is_lost(box))


def test_a_run_has_one_owner_at_a_time_and_may_be_yielded(server):
    first = Sandbox(sandbox_class="lazy")
    first.open()
    with pytest.raises(LeaseLost, match="owner_changed"):
        Sandbox(first.run_id).open()
    first.close("yielded")
    with Sandbox(first.run_id):
        assert server.status(first.run_id) == "running"


def test_one_that_is_dropped_unclosed_lets_its_lease_lapse(server):
    box = Sandbox(ttl=3)
    box.open()
    box.run("true")
    run_id = box.run_id
    del box
    gc.collect()
    eventually(lambda: not server.containers(run_id))


async def test_a_replaced_sandbox_is_reported_once(client, server):
    async with held(client()) as box:
        await done(box.write("note", "old"))
        server.api("DELETE", f"/v1/runs/{box.run_id}?uid={box.uid}")
        with pytest.raises(SandboxReplaced):
            await done(box.run("touch ran"))
        assert (await done(box.run("ls"))).output == ""


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sandbox_class": "nope"}, "class_unknown"),
        ({"run_id": "../stats?x=\r\n"}, "invalid_request"),
        ({"workdir": "../up"}, "workdir"),
        ({"ttl": 0}, "ttl_seconds"),
        ({"token": "x" * 32}, "unauthorized"),
    ],
)
def test_bad_terms_are_refused_with_their_cause(server, options, cause):
    with pytest.raises(Refused, match=cause):
        Sandbox(**options).open()
