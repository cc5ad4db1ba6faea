import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from leasebox import LeaseLost, Sandbox
from leasebox.deepagents import LeaseboxBackend


class TestStandard(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self, server):
        with Sandbox() as box:
            yield LeaseboxBackend(box)


def test_a_model_is_told_what_it_can_mend(shared):
    backend = LeaseboxBackend(shared)
    assert "timed out after 1 s" in backend.execute("sleep 300", timeout=1).output
    assert "NUL" in backend.execute("echo \0").output
    assert backend.execute("echo ok", timeout=86_400).output == "ok\n"


def test_a_lost_lease_ends_the_agent(server):
    with Sandbox(sandbox_class="lazy") as box:
        server.end(box.run_id)
        with pytest.raises(LeaseLost):
            LeaseboxBackend(box).execute("true")
        with pytest.raises(LeaseLost):
            LeaseboxBackend(box).upload_files([("/tmp/file", b"")])
