import io
import os
import random
from pathlib import Path

import pytest
from harness import done

from leasebox import FileNotFound, LeaseboxError, Refused, TooLarge

NOISE = random.Random(0).randbytes(3 << 20)


async def test_a_file_is_written_described_listed_read_and_removed(box):
    path = "a dir/你 &path=#%2e?+.txt"
    assert (await done(box.write(path, "é\r\n", mode=0o750))).size == 4
    entry = await done(box.stat(path))
    assert (entry.type, entry.mode) == ("file", "750")
    assert await done(box.listdir("a dir")) == [entry]
    assert await done(box.read(f"/home/user/{path}")) == "é\r\n".encode()
    with pytest.raises(Refused, match="directory_not_empty"):
        await done(box.remove("a dir"))
    await done(box.remove("a dir", recursive=True))
    with pytest.raises(FileNotFound):
        await done(box.read(path))


async def test_paths_and_modes_may_be_given_as_they_come(box, tmp_path):
    assert (await done(box.write("~/tool", "x", mode="755"))).mode == "755"
    assert (await done(box.run(["ls", Path("tool")], cwd=Path("/home/user")))).output == "tool\n"
    await done(box.download("tool", tmp_path))
    assert (tmp_path / "tool").read_text() == "x"
    with pytest.raises(TypeError, match="open in binary mode"):
        await done(box.pack(".", "home.tar"))


async def test_an_empty_file_is_a_file(box):
    await done(box.write("empty", b""))
    assert await done(box.read("empty")) == b""


def test_a_long_listing_is_whole(shared):
    shared.run("mkdir /tmp/many && cd /tmp/many && seq 10001 | xargs touch", check=True)
    assert len({entry.name for entry in shared.listdir("/tmp/many")}) == 10_001


async def test_a_transfer_that_breaks_off_starts_again_from_its_first_byte(box, relay):
    relay.cut("requests", after=1 << 20)
    await done(box.write("noise", io.BytesIO(NOISE)))
    relay.cut("replies", after=1 << 20)
    assert await done(box.read("noise")) == NOISE
    assert relay.cuts == 2


async def test_a_refused_upload_gives_its_reason(box):
    with pytest.raises(Refused, match="file_forbidden"):
        await done(box.write("/etc/noise", NOISE))
    with pytest.raises(TypeError, match="binary"):
        await done(box.write("text", io.StringIO("text")))


async def test_a_download_past_its_limit_leaves_the_old_file(box, tmp_path):
    await done(box.run("truncate -s 1T huge", check=True))
    (tmp_path / "huge").write_text("old")
    with pytest.raises(TooLarge):
        await done(box.download("huge", tmp_path / "huge", limit=1 << 20))
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("huge", "old")]


async def test_a_tree_goes_in_and_comes_out_without_its_links(box, tmp_path):
    (tmp_path / "in/sub").mkdir(parents=True)
    (tmp_path / "in/sub/noise").write_bytes(NOISE)
    (tmp_path / "in/tool").write_text("#!/bin/sh\nln -s /etc tree/link\n")
    (tmp_path / "in/tool").chmod(0o755)
    await done(box.upload(tmp_path / "in", "tree"))
    await done(box.upload(tmp_path / "in/tool", "tool"))
    await done(box.run("tree/tool && rm tree/link && ./tool", check=True))

    assert await done(box.download("tree", tmp_path / "out")) == ["link"]
    assert sorted(file.name for file in (tmp_path / "out").rglob("*")) == ["noise", "sub", "tool"]
    await done(box.download("tree/sub/noise", tmp_path / "new/one"))
    await done(box.download("tool", tmp_path / "new/tool"))
    assert all(os.access(tmp_path / tool, os.X_OK) for tool in ("out/tool", "new/tool"))
    assert (tmp_path / "out/sub/noise").read_bytes() == (tmp_path / "new/one").read_bytes() == NOISE


async def test_a_tree_is_not_written_through_a_local_link(box, tmp_path):
    await done(box.write("tree/sub/file", "x"))
    for name in ("out", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "out/sub").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(LeaseboxError, match="outside"):
        await done(box.download("tree", tmp_path / "out"))
    assert not list((tmp_path / "elsewhere").iterdir())
