"""The rule for sending a request again."""

import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ._errors import ConnectionLost, LeaseboxError, Refused, Unreachable
from ._http import Pool

T = TypeVar("T")

_PASSING = {"retry_later", "retry_same_command_id", "start_database", "start_docker_engine"}


async def patiently(
    pool: Pool, patience: float, attempt: Callable[[], Awaitable[T]], *, repeatable: bool = True
) -> T:
    """Repeats `attempt` through passing errors, for `patience` seconds from the first.

    One that is not `repeatable` is sent again only if it surely had no effect.
    """
    deadline, delay = None, 0.05
    while True:
        began = time.monotonic()
        try:
            return await attempt()
        except LeaseboxError as error:
            if isinstance(error, ConnectionLost) and time.monotonic() - began > patience:
                # The attempt had been going well, so this is a new outage.
                deadline, delay = None, 0.05
            deadline = deadline or time.monotonic() + patience
            if not _may_pass(error, pool, repeatable) or time.monotonic() >= deadline:
                raise
        await pool.io.sleep(random.uniform(delay / 2, delay))
        delay = min(2 * delay, 1)


def _may_pass(error: LeaseboxError, pool: Pool, repeatable: bool) -> bool:
    match error:
        case ConnectionLost():
            return repeatable
        case Unreachable():
            # A server that was there is restarting. One that never was is a wrong URL.
            return pool.has_connected
        case Refused():
            return error.remediation in _PASSING and (repeatable or error.reason != "transfer_broken")
    return False
