"""Measures leasebox beside its peers, on one engine and one image. docs/performance.md has the method."""

import argparse
from pathlib import Path

import admitted
import chart
import commands
import lifecycle
import ours
import scale
import transfers
from figures import HEADER

GROUPS = {
    group.__name__: group
    for group in [
        commands.warm,
        commands.throughput,
        commands.variants,
        lifecycle.starts,
        lifecycle.head_start,
        lifecycle.releases,
        transfers.transfers,
        admitted.jobs,
        scale.crowd,
        scale.planner,
    ]
}

CONDITIONS = """
Where the conditions differ:
- leasebox reads the lease from PostgreSQL before each command, gives it a timeout, confirms that its
  processes are gone, and runs it with no capabilities on a read-only root. The peers do none of this.
- All run in leasebox's image, whose bash starts fast. That raises every ratio of warm commands.
- Most of the cold start's lead is the engine's NetworkDisabled; one row gives Docker that too.
- SWE-ReX listens on the host's network. Its JSON input is text, which its client must escape, where
  leasebox's is base64, which its client must encode.
- The client of leasebox's WebSocket masks with zeroes, which costs it nothing.
- llm-sandbox's pool hands out used containers, through its own Python client."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of leasebox")
    parser.add_argument("groups", nargs="*", metavar="group", help=f"all, or some of: {', '.join(GROUPS)}")
    parser.add_argument("--chart", type=Path, help="write the speed-ups to this SVG file")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")

    rows = []
    print(HEADER)
    for name in arguments.groups or GROUPS:
        with ours.postgres() as database:
            for row in GROUPS[name](str(arguments.binary.resolve()), database):
                print(row, flush=True)
                rows.append(row)
    print(CONDITIONS)
    if arguments.chart:
        arguments.chart.write_text(chart.svg(rows))


main()
