"""A hardened, throwaway container for each run of an AI agent, for as long as it holds a lease.

>>> with leasebox.Sandbox() as box:
...     box.run("echo hello").output
'hello\\n'
"""

from ._errors import (
    CommandFailed,
    ConnectionLost,
    FileNotFound,
    LeaseboxError,
    LeaseLost,
    Refused,
    SandboxReplaced,
    TooLarge,
    Unreachable,
)
from ._sandbox import AsyncSandbox, Sandbox
from ._stream import AsyncStream, Stream
from ._types import Chunk, CommandOptions, CommandStatus, Ending, FileEntry, Result

__all__ = [
    "AsyncSandbox",
    "AsyncStream",
    "Chunk",
    "CommandFailed",
    "CommandOptions",
    "CommandStatus",
    "ConnectionLost",
    "Ending",
    "FileEntry",
    "FileNotFound",
    "LeaseLost",
    "LeaseboxError",
    "Refused",
    "Result",
    "Sandbox",
    "SandboxReplaced",
    "Stream",
    "TooLarge",
    "Unreachable",
]
