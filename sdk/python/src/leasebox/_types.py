"""What calls take and give. Fields of replies have the HTTP API's names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar

T = TypeVar("T")

Command: TypeAlias = str | Sequence[str]
EndedBy: TypeAlias = Literal["exit", "timeout", "cancel", "oom"]


class CommandOptions(TypedDict, total=False):
    stdin: bytes | str | None
    """All of the input, 100 MiB at most."""
    env: Mapping[str, str] | None
    cwd: str | None
    """By default the workdir, or else /home/user."""
    timeout: float | None
    """From 1 to 3600 seconds. By default 60 for `run`, and none for `stream` and `spawn`."""
    output_budget: int | None
    """Bytes of output to keep. By default 256 KiB for `run`, and all for `stream` and `spawn`."""
    python: bool
    """Run the command as `python3 -c` would."""
    command_id: str | None
    """Names the command, for `cancel`. A sandbox runs each id once."""


@dataclass(frozen=True)
class Ending:
    exit_code: int
    """128 + N after signal N, and 124 after a timeout."""
    ended_by: EndedBy
    truncated: bool
    duration_ms: int


@dataclass(frozen=True)
class Result(Ending):
    output: str
    """Stdout and stderr in the order written, with U+FFFD for what is not UTF-8."""


@dataclass(frozen=True)
class Chunk:
    pipe: Literal["stdout", "stderr"]
    data: bytes
    offset: int
    """Of its first byte, counting both pipes. It jumps where a log has dropped old output."""


@dataclass(frozen=True)
class CommandStatus:
    command_id: str
    command: str
    """Its first 100 characters."""
    running: bool
    duration_ms: int
    output_bytes: int
    exit_code: int | None
    ended_by: EndedBy | None


@dataclass(frozen=True)
class FileEntry:
    name: str
    type: Literal["file", "directory", "symlink", "other"]
    size: int
    mode: str
    """Permission bits in octal, such as "644"."""
    modified: int
    """Unix seconds."""


def decode(kind: type[T], reply: Mapping[str, Any]) -> T:
    """Leaves out fields that only a newer server knows."""
    return kind(*map(reply.get, vars(kind)["__match_args__"]))
