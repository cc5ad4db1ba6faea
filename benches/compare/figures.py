"""Takes samples, and turns them into rows of a table."""

import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

Work = Callable[[], object]
# What comes before the yield is timed. What comes after it, such as cleanup, is not.
Trial = Callable[[], AbstractContextManager[object]]


@dataclass
class Times:
    milliseconds: list[float]

    def percentile(self, share: float) -> float:
        return sorted(self.milliseconds)[math.ceil(share * len(self.milliseconds)) - 1]

    @property
    def p50(self) -> float:
        return self.percentile(0.5)

    @property
    def p99(self) -> float:
        return self.percentile(0.99)

    def __str__(self) -> str:
        return f"{short(self.p50)} / {short(self.p99)} ms"


@dataclass
class Row:
    work: str
    ours: str
    against: str = ""
    result: str = ""
    goal: str = ""
    met: bool | None = None
    # How many times faster than a peer, for the chart.
    speedup: float | None = None

    def __str__(self) -> str:
        verdict = {True: ": met", False: ": **missed**", None: ""}[self.met]
        return f"| {self.work} | {self.ours} | {self.against} | {self.result} | {self.goal}{verdict} |"


HEADER = "| Work | leasebox (p50 / p99) | Beside | Ratio | Goal |\n|---|---|---|---|---|"


def short(number: float) -> str:
    return f"{number:.0f}" if number >= 100 else f"{number:.1f}" if number >= 10 else f"{number:.2f}"


def trial(work: Work) -> Trial:
    @contextmanager
    def run() -> Iterator[object]:
        yield work()

    return run


def interleaved(count: int, *trials: Trial, turn: int = 1, warm_up: int = 2) -> list[Times]:
    """Takes `count` samples of each trial, `turn` of them at a time, in a new order each round."""
    shuffler, samples = random.Random(0), [Times([]) for _ in trials]
    for number in range(-warm_up, count // turn):
        order = shuffler.sample(range(len(trials)), len(trials))
        for index in [index for index in order for _ in range(turn)]:
            began = time.perf_counter()
            with trials[index]():
                took = time.perf_counter() - began
            if number >= 0:
                samples[index].milliseconds.append(took * 1000)
    return samples


def race(count: int, *works: Work, turn: int = 1) -> list[Times]:
    return interleaved(count, *map(trial, works), turn=turn)


def faster(work: str, ours: Times, peer: str, theirs: Times, goal: float | None, tail: bool = False) -> Row:
    """With `tail`, the goal holds for p99 too."""
    ratios = [theirs.p50 / ours.p50] + [theirs.p99 / ours.p99] * tail
    result = " / ".join(f"{ratio:.1f}×" for ratio in ratios)
    met = None if goal is None else min(ratios) >= goal
    return Row(work, str(ours), f"{peer}: {theirs}", result, f"{goal:g}×" if goal else "", met, ratios[0])


def close_to(work: str, ours: Times, other: str, theirs: Times, goal: float | None = None) -> Row:
    ratio = ours.p50 / theirs.p50
    row = Row(work, str(ours), f"{other}: {theirs}", f"{ratio:.2f}× as long")
    if goal:
        row.goal, row.met = f"within {goal:g}×", ratio <= goal
    return row


def under(work: str, value: float, limit: float, unit: str, shown: str = "") -> Row:
    return Row(work, shown or f"{short(value)} {unit}", goal=f"under {limit:g} {unit}", met=value < limit)
