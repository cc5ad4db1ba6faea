import os
from contextlib import closing

import pytest
from harness import Relay, done, serving

from leasebox import AsyncSandbox, Sandbox

# Tests talk only to servers that they started, and no library reports on them.
for name in list(os.environ):
    if name.startswith(("SANDBOX_", "LANGSMITH_", "LANGCHAIN_", "OPENAI_")):
        del os.environ[name]
os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"


@pytest.fixture(scope="session")
def server():
    with serving() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SANDBOX_RUNNER_URL", server.url)
        patch.setenv("SANDBOX_STATE_DIR", str(server.state))
        yield server


@pytest.fixture
def relay(server):
    with closing(Relay(server)) as relay:
        yield relay


@pytest.fixture(params=[Sandbox, AsyncSandbox])
def client(request, server):
    return request.param


@pytest.fixture(scope="session")
def shared(server):
    with Sandbox() as box:
        yield box


@pytest.fixture
async def box(client, shared, relay):
    """Either client, through the relay, in the one sandbox that saves each test a start."""
    shared.run("rm -rf ~/*", check=True)
    box = client(shared.run_id, owner=shared.owner, lease=False, url=relay.url)
    await done(box.open())
    await done(box.run(["true"]))
    yield box
    await done(box.close())
