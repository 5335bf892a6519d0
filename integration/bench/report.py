"""The Markdown that the benchmark prints."""

import os
import statistics
from collections.abc import Iterable, Sequence

from bench.machine import Machine
from bench.options import Options
from bench.results import Results, Verdict, show
from bench.series import Series


def print_heading(options: Options) -> None:
    print("# Benchmark\n")
    cores = len(os.sched_getaffinity(0))
    print(f"Cores: {cores}. Rounds: {options.rounds}. Seed: {options.seed}.", end=" ")
    print(f"Spare browsers: {options.spares}. The sandbox, encryption and fsync are on.")
    print("Peak memory adds up the servers and the timed command, without Chromium, Playwright,")
    print("PostgreSQL and Redis. With fewer than 20 samples, p95 is the worst of them.")
    if options.scale != 1:
        print(f"\n**Inputs are scaled by {options.scale:g}, so the targets do not apply.**")


def print_group(name: str, about: str, results: Results, failure: Exception | None) -> None:
    print(f"\n## {name}\n\n{about}")
    _print_table(
        ["Work", "Who", "Samples", "Median", "p95", "Of which start-up", "Peak memory"],
        "|---|---|---:|---:|---:|---:|---:|",
        [_series_row(series) for series in results.series if series.values],
    )
    _print_table(
        ["Work", "Who", "Figure", "Against", "Ratio", "Target", "Met"],
        "|---|---|---:|---|---:|---|---|",
        [_verdict_row(verdict) for verdict in results.verdicts],
    )
    if failure:
        print(f"\n**This group failed before its end:** `{failure!r}`")
    print(end="", flush=True)


def print_summary(verdicts: Sequence[bool], failed: Sequence[str], machine: Machine) -> None:
    print(f"\n## Summary\n\nTargets met: {sum(verdicts)} of {len(verdicts)}.")
    print(f"Samples that began on a busy machine: {machine.noisy_waits} of {machine.waits}.")
    if failed:
        print(f"**Groups that failed: {', '.join(failed)}.**")


def _series_row(series: Series) -> list[str]:
    start_up = ""
    if series.start_ups:
        seconds = statistics.median(series.start_ups)
        start_up = f"{show(seconds, 'seconds')} ({seconds / series.median:.0%})"
    memory = show(series.peak_memory, "bytes") if series.peak_memory else ""
    figures = [show(value, series.unit) for value in (series.median, series.p95)]
    return [series.work, series.who, f"{len(series.values):,}", *figures, start_up, memory]


def _verdict_row(verdict: Verdict) -> list[str]:
    ours, met = verdict.ours, "yes" if verdict.met else "**no**"
    figure = show(verdict.figure, ours.unit)
    return [ours.work, ours.who, figure, verdict.against, verdict.ratio, verdict.target, met]


def _print_table(columns: Iterable[str], rule: str, rows: Sequence[Iterable[str]]) -> None:
    if rows:
        heading, *lines = (f"| {' | '.join(cells)} |" for cells in [columns, *rows])
        print("", heading, rule, *lines, sep="\n")
