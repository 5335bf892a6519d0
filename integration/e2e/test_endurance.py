"""A short endurance run, and proof that it would see a leak."""

from pathlib import Path

import pytest
from endurance import ALLOWANCES, Sample, endure, leaks, measure

from testkit.deployment import Deployment, Embedded
from testkit.session import Session
from testkit.site import Site


def test_a_short_run_is_flat(deploy: type[Deployment]) -> None:
    samples = list(endure(deploy, borrows=16, samples=4))

    assert [sample.borrows for sample in samples] == [4, 8, 12, 16]
    assert leaks(samples) == [], "\n".join(map(str, samples))


def test_one_borrow_that_never_ends_is_seen(site: Site, tmp_path: Path) -> None:
    with Embedded(BORROWSER_SPARE_BROWSERS="1") as deployment:
        session = Session.signed_in(deployment.cli, site)
        client = deployment.new_token("--role", "borrower")
        before = Sample(0, measure(deployment, client, tmp_path))
        with session.borrow() as loan:
            loan.wait_until_lent()
            after = Sample(1, measure(deployment, client, tmp_path))

    assert {"processes", "temporary files", "pins"} <= set(leaks([before, before, after, after]))


@pytest.mark.parametrize("name", ALLOWANCES)
def test_a_slow_rise_is_a_leak_and_a_peak_is_not(name: str) -> None:
    def run(figure_at) -> list[Sample]:
        flat = dict.fromkeys(ALLOWANCES, 100.0)
        return [Sample(n, flat | {name: figure_at(n)}) for n in range(100, 2001, 100)]

    a_borrow = 10 if "KiB" in name else 0.01
    assert leaks(run(lambda borrows: borrows * a_borrow)) == [name]
    assert leaks(run(lambda borrows: 1e6 if borrows == 2000 else 100)) == []
