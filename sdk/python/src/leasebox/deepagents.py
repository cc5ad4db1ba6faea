"""A sandbox backend for LangChain's deepagents. Needs the extra `leasebox[deepagents]`."""

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from . import Refused, Sandbox, SandboxReplaced, TooLarge

__all__ = ["LeaseboxBackend"]

_MAX_TIMEOUT = 3600
# What a model can mend by asking otherwise. Anything else, such as a lost lease, ends the agent.
_BAD_REQUESTS = {"invalid_request", "request_too_large", "sandbox_exhausted"}
_FILE_ERRORS = {
    "file_not_found": "file_not_found",
    "file_forbidden": "permission_denied",
    "is_directory": "is_directory",
    "not_directory": "invalid_path",
    "not_regular_file": "invalid_path",
    "invalid_request": "invalid_path",
    "disk_full": "disk_full",
}


class LeaseboxBackend(BaseSandbox):
    """Works in an open `Sandbox`, whose `with` block decides how long it lives."""

    def __init__(self, sandbox: Sandbox, *, timeout: int = 120, output_budget: int = 8 << 20) -> None:
        """`timeout` is for commands that name none. deepagents reads files through `output_budget`."""
        self._sandbox, self._timeout, self._output_budget = sandbox, timeout, output_budget

    @property
    def id(self) -> str:
        return self._sandbox.run_id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        # To deepagents, 0 means no timeout.
        seconds = self._timeout if timeout is None else min(timeout or _MAX_TIMEOUT, _MAX_TIMEOUT)
        try:
            result = self._sandbox.run(command, timeout=seconds, output_budget=self._output_budget)
        except SandboxReplaced:
            return ExecuteResponse("Error: the sandbox was replaced. Only files in its workdir are left.", 1)
        except Refused as error:
            if error.reason not in _BAD_REQUESTS:
                raise
            return ExecuteResponse(f"Error: {error.detail}", 1)
        note = {
            "timeout": f"\nError: the command timed out after {seconds} s.",
            "oom": "\nError: the sandbox ran out of memory.",
        }.get(result.ended_by, "")
        return ExecuteResponse(result.output + note, result.exit_code, result.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not path.startswith("/"):
            return FileUploadResponse(path, error="invalid_path")
        try:
            self._sandbox.write(path, content)
        except Refused as error:
            return FileUploadResponse(path, error=_file_error(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not path.startswith("/"):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            return FileDownloadResponse(path, self._sandbox.read(path))
        except TooLarge as error:
            return FileDownloadResponse(path, error=str(error))
        except Refused as error:
            return FileDownloadResponse(path, error=_file_error(error))


def _file_error(error: Refused) -> str:
    if isinstance(error, SandboxReplaced):
        return error.detail
    if error.reason not in _FILE_ERRORS:
        raise error
    return _FILE_ERRORS[error.reason]
