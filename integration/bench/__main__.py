"""Times Borrowser beside its peers, and prints Markdown. A missed target is not an error."""

import argparse
import os
import sys
import time
import traceback

from bench import report
from bench.backends import KINDS
from bench.doors import DOORS
from bench.groups import GROUPS
from bench.options import Options
from bench.stage import Stage


def parse() -> tuple[list[str], Options]:
    groups = "".join(f"  {name:<12}{group.__doc__}\n" for name, group in GROUPS.items())
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog=f"groups:\n{groups}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("groups", nargs="*", metavar="GROUP", help="default: all")
    add("--rounds", type=int, default=5, metavar="N", help="samples of each row (default: 5)")
    add("--backend", choices=KINDS, action="append", help="default: both")
    add("--door", choices=DOORS, action="append", help="how to borrow (default: as each row says)")
    add("--seed", type=int, default=1, metavar="N", help="another one makes fresh inputs")
    add("--scale", type=float, default=1, metavar="X", help="shrinks the inputs, for a trial")
    add("--spares", type=int, default=1, metavar="N", help="blank browsers kept ready (default: 1)")
    add("--patience", type=float, default=5, metavar="SECONDS", help="the longest wait for quiet")
    given = parser.parse_args()
    if unknown := [name for name in given.groups if name not in GROUPS]:
        parser.error(f"there is no group {unknown[0]!r}; choose from {', '.join(GROUPS)}")
    if given.rounds < 1 or not 0 < given.scale <= 1 or min(given.spares, given.seed) < 0:
        parser.error("--rounds is at least 1, --scale in (0, 1], --spares and --seed at least 0")
    return given.groups or list(GROUPS), Options(
        rounds=given.rounds,
        backends=given.backend or list(KINDS),
        doors=given.door or [],
        seed=given.seed,
        scale=given.scale,
        spares=given.spares,
        patience=given.patience,
    )


def main() -> int:
    names, options = parse()
    os.environ.setdefault("BORROWSER_LOG", "error")
    verdicts: list[bool] = []
    failed = []
    with Stage(options) as stage:
        report.print_heading(options)
        for name in names:
            started, failure = time.monotonic(), None
            with stage.group() as results:
                try:
                    GROUPS[name](stage)
                except Exception as error:  # The other groups' figures are still worth having.
                    traceback.print_exc()
                    failed.append(name)
                    failure = error
            report.print_group(name, str(GROUPS[name].__doc__), results, failure)
            verdicts += [verdict.met for verdict in results.verdicts]
            print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
        report.print_summary(verdicts, failed, stage.machine)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
