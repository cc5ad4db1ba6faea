"""Why a call has no result."""

import json

from ._types import Result


class LeaseboxError(Exception):
    """The base of every error here."""


class Unreachable(LeaseboxError):
    """There is no connection to the server."""


class ConnectionLost(Unreachable):
    """A request has no whole answer, and may have been served."""


class TooLarge(LeaseboxError):
    """A download is larger than its `limit`."""


class Refused(LeaseboxError):
    """The server said no. `reason` and `remediation` are its stable codes."""

    def __init__(self, detail: str, reason: str, remediation: str) -> None:
        super().__init__(detail, reason, remediation)
        self.detail, self.reason, self.remediation = detail, reason, remediation

    def __str__(self) -> str:
        return f"{self.detail} ({self.reason})"


class LeaseLost(Refused):
    """This owner does not hold the run's lease. Stop working on the run."""


class SandboxReplaced(Refused):
    """The sandbox is gone, and its home with it. The next call gets a new one."""


class FileNotFound(Refused):
    """The sandbox has no such file or directory."""


class CommandFailed(LeaseboxError):
    """A command that was run with `check=True` did not exit with 0."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        # The output is untrusted, and this text ends up on terminals: repr escapes it.
        result = self.result
        return f"exit code {result.exit_code} ({result.ended_by}) after {result.output[-1000:]!r}"


_KINDS: dict[str, type[Refused]] = {
    "command_lost": SandboxReplaced,
    "file_not_found": FileNotFound,
    "kill_unconfirmed": SandboxReplaced,
    "lease_expired": LeaseLost,
    "not_running": LeaseLost,
    "owner_changed": LeaseLost,
    "run_missing": LeaseLost,
    "run_terminal": LeaseLost,
}


def refusal(status: int, body: bytes) -> LeaseboxError:
    try:
        problem = json.loads(body)
        reason = problem["reason_code"]
        return _KINDS.get(reason, Refused)(problem["detail"], reason, problem["remediation_code"])
    except (ValueError, LookupError, TypeError):
        return foreign(status)


def foreign(status: int) -> LeaseboxError:
    if status in (502, 503, 504):
        return ConnectionLost(f"a proxy in front of the server answered {status}")
    return LeaseboxError(f"the reply ({status}) is not one of leasebox's; check SANDBOX_RUNNER_URL")
