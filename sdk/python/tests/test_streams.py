import pytest
from harness import done, soon

from leasebox import AsyncStream, LeaseLost, Refused, Sandbox


async def chunks(stream, most=None):
    taken = []
    if isinstance(stream, AsyncStream):
        async with stream:
            while len(taken) != most and (chunk := await anext(stream, None)):
                taken.append(chunk)
    else:
        with stream:
            while len(taken) != most and (chunk := next(stream, None)):
                taken.append(chunk)
    return taken


def joined(chunks, pipe="stdout"):
    return b"".join(chunk.data for chunk in chunks if chunk.pipe == pipe)


async def test_a_stream_has_exact_bytes_with_its_pipes_apart(box):
    stream = box.stream("cat; echo oops >&2; exit 3", stdin=bytes(range(256)))
    output = await chunks(stream)
    assert (joined(output), joined(output, "stderr")) == (bytes(range(256)), b"oops\n")
    assert stream.ending.exit_code == 3


async def test_output_comes_early_and_leaving_stops_the_command(box):
    stream = box.stream("echo first; exec sleep 303")
    assert joined(await chunks(stream, most=1)) == b"first\n"
    assert stream.ending is None
    assert (await done(box.run(["pgrep", "-fx", "sleep 303"]))).exit_code == 1


async def test_leaving_stops_a_command_that_is_held_back(box):
    await chunks(box.stream(["yes"]), most=1)
    assert (await done(box.run(["pgrep", "-x", "yes"]))).exit_code == 1


async def test_a_dropped_stream_resumes_with_no_byte_lost_or_repeated(box, relay):
    relay.cut("replies", after=200_000)
    output = await chunks(box.stream("seq 200000"))
    assert joined(output) == b"".join(b"%d\n" % n for n in range(1, 200_001))
    assert relay.cuts == 1


async def test_a_stream_that_cannot_start_says_why(box):
    with pytest.raises(Refused, match="cwd"):
        await chunks(box.stream("true", cwd="/nowhere"), most=0)


def test_a_stream_outside_a_block_is_refused(shared):
    with pytest.raises(RuntimeError, match="with"):
        list(shared.stream("true"))


def test_a_stream_raises_when_the_lease_goes(server):
    with pytest.raises(LeaseLost), Sandbox() as box, box.stream("echo up; sleep 300") as stream:
        for _ in stream:
            server.end(box.run_id)


async def test_a_spawned_command_lasts_until_it_is_cancelled(box, shared, relay):
    relay.cut("replies", after=0)
    command = await done(box.spawn("echo one; echo two; sleep 300"))
    await soon(lambda: shared.status(command).output_bytes == 8)
    assert [it.command_id for it in await done(box.commands()) if it.running] == [command]
    assert joined(await chunks(box.logs(command, offset=4))) == b"two\n"
    assert joined(await chunks(box.logs(command, follow=True), most=1)).startswith(b"one\n")
    assert (await done(box.status(command))).running

    assert await done(box.cancel(command))
    assert not await done(box.cancel(command))
    log = box.logs(command, follow=True)
    assert joined(await chunks(log)) == b"one\ntwo\n"
    assert log.ending.ended_by == "cancel"
