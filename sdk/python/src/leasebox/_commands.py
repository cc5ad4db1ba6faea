"""Commands. Each has an id and names its sandbox, so that no retry can run it twice."""

import secrets
from contextlib import suppress
from typing import Any, Unpack
from urllib.parse import quote

from ._errors import CommandFailed, LeaseboxError
from ._http import TIMEOUT, Base64, Fields
from ._session import Session
from ._types import Command, CommandOptions, CommandStatus, Result, decode


async def run(
    box: Session, /, command: Command, *, check: bool = False, **options: Unpack[CommandOptions]
) -> Result:
    """Runs a shell command, or a program with its arguments, and waits for its end.

    Nothing that it started outlives it. With `check`, an exit code other than 0 raises
    `CommandFailed`. Interrupting or cancelling the call stops the command.
    """
    request = describe(command, options)
    # Refusing a timeout that is out of range is left to the server.
    longest = max(0, min(options.get("timeout") or 60, 3600))
    try:
        reply = await _post(box, "/exec", request, TIMEOUT + longest)
    except BaseException as error:
        if not isinstance(error, Exception):
            await abandon(box, request["command_id"])
        raise
    result = decode(Result, reply)
    if check and result.exit_code != 0:
        raise CommandFailed(result)
    return result


async def spawn(box: Session, /, command: Command, **options: Unpack[CommandOptions]) -> str:
    """Starts a command that lasts until it is cancelled or the lease ends, and returns its id."""
    return str((await _post(box, "/commands", describe(command, options), TIMEOUT))["command_id"])


async def status(box: Session, /, command_id: str) -> CommandStatus:
    """Describes a spawned command."""
    return decode(CommandStatus, await box._ask("GET", f"/commands/{quote(command_id, safe='')}", {}))


async def commands(box: Session, /) -> list[CommandStatus]:
    """Lists the spawned commands, oldest first."""
    return [decode(CommandStatus, item) for item in (await box._ask("GET", "/commands", {}))["items"]]


async def cancel(box: Session, /, command_id: str) -> bool:
    """Stops a command with all its processes. False if it has ended, or is unknown."""
    return await box._retry(lambda: _cancel(box, command_id, TIMEOUT))


async def abandon(box: Session, command_id: str, *, has_started: bool = False) -> None:
    """Stops a command that nobody waits for any more, if that can be done quickly."""
    with suppress(LeaseboxError):
        # A cancel can overtake its command.
        for pause in (0, 0.05, 0.2):
            await box._io.sleep(pause)
            if await _cancel(box, command_id, 5) or has_started:
                return


def describe(command: Command, options: CommandOptions) -> dict[str, Any]:
    if unknown := options.keys() - CommandOptions.__optional_keys__:
        raise TypeError(f"a command has no option {min(unknown)!r}")
    stdin, env = options.get("stdin"), options.get("env")
    return {
        **({"command": command} if isinstance(command, str) else {"argv": list(command)}),
        "command_id": options.get("command_id") or secrets.token_hex(16),
        "cwd": options.get("cwd"),
        "envs": dict(env) if env else None,
        "output_budget": options.get("output_budget"),
        "python": options.get("python"),
        "stdin_b64": Base64(stdin.encode() if isinstance(stdin, str) else stdin) if stdin else None,
        "timeout_seconds": options.get("timeout"),
    }


async def _post(box: Session, route: str, request: Fields, timeout: float) -> Any:
    pin = await box._enter()
    body = {**pin, **request}
    return await box._within(pin, lambda: box._pool.ask("POST", box._path + route, None, body, timeout))


async def _cancel(box: Session, command_id: str, timeout: float) -> bool:
    path = f"{box._path}/exec/{quote(command_id, safe='')}/cancel"
    reply = await box._pool.ask("POST", path, None, {"uid": box.uid, "owner": box.owner}, timeout)
    return bool(reply["cancelled"])
