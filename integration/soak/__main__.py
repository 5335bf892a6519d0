"""Runs clients against a fleet under faults, and checks all that they saw against a model."""

import argparse
import re
import secrets
import shutil
import sys
import tempfile
from itertools import groupby
from pathlib import Path

from soak.journal import Journal
from soak.trial import soak

_SHOWN_MAX = 20


def duration(text: str) -> float:
    if not (found := re.fullmatch(r"(\d+)([smh])", text)):
        raise argparse.ArgumentTypeError("give a duration such as 90s, 30m or 2h")
    return int(found[1]) * {"s": 1, "m": 60, "h": 3600}[found[2]]


def print_counts(journal: Journal) -> None:
    print(f"{journal.operations.total()} operations")
    for kind, group in groupby(sorted(journal.operations.items()), lambda item: item[0][0]):
        print(f"  {kind:26}", ", ".join(f"{count} {outcome}" for (_, outcome), count in group))
    print(f"{journal.faults.total()} faults")
    for kind, count in sorted(journal.faults.items()):
        print(f"  {kind:26} {count}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m soak", description=__doc__)
    parser.add_argument("--duration", type=duration, default="30m")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(1 << 32))
    args = parser.parse_args()
    print(f"seed {args.seed}", flush=True)
    folder = Path(tempfile.mkdtemp(prefix="soak"))
    print(f"logs in {folder}, kept if it fails", flush=True)

    journal = soak(folder, args.duration, args.seed)

    print_counts(journal)
    for violation in journal.violations[:_SHOWN_MAX]:
        print(violation)
    if journal.violations:
        sys.exit(f"{len(journal.violations)} violations; all are in {folder}/timeline.log")
    shutil.rmtree(folder)
    print("no violation")


main()
