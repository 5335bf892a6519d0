"""Playwright scripts as steps, from a mounted virtualenv, and the example that is one."""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import pytest

from testkit.cli import Cli, binary
from testkit.deployment import Embedded
from testkit.process import Process
from testkit.runs import SUCCEEDED, Run, Step
from testkit.session import Session, storage_state
from testkit.site import Site

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"

PRELUDE = """
import os, subprocess
from playwright.sync_api import sync_playwright

chromium = sync_playwright().start().chromium

def launch():
    return chromium.connect_over_cdp(subprocess.check_output("session-launch", text=True).strip())
"""


@pytest.fixture(scope="module")
def cli() -> Iterator[Cli]:
    with Embedded(BORROWSER_STEP_MOUNTS=sys.prefix) as deployment:
        yield deployment.cli


def playwright_step(code: str) -> Step:
    return {"script": ["python3", "-c", PRELUDE + textwrap.dedent(code)]}


def test_an_export_is_the_base_for_what_follows(session: Session, site: Site) -> None:
    session.load(storage_state(rotating=site.rotating.issue()))
    rotate = playwright_step(f"""
        def visit():
            page = launch().new_page()
            page.goto("{site.url("/rotating")}")
            print(page.inner_text("h1"))

        visit()
        subprocess.check_call("session-export")
        visit()
    """)

    run = Run.start(session, rotate, persist_session=True)

    assert run.printed() == ["Signed in"] * 2
    assert [version["run_id"] for version in session.versions()] == [run.id, run.id, None, None]
    assert "Signed in" in session.fetch(site.url("/rotating"))
    assert site.rotating.replays == 0


def test_page_request_goes_through_the_proxy_signed_in(session: Session, site: Site) -> None:
    request = playwright_step(f"""
        page = launch().new_context(proxy={{"server": os.environ["HTTP_PROXY"]}}).new_page()
        page.goto("{site.url()}")
        print(page.inner_text("h1"))
        print(page.request.get("{site.url("/files/report")}").body().hex()[:32])
    """)

    assert Run.start(session, request).printed() == ["Signed in", site.report.hex()[:32]]


def test_the_invoices_example_works_as_its_readme_says(
    cli: Cli, site: Site, tmp_path: Path
) -> None:
    example = shutil.copytree(EXAMPLES, tmp_path / "examples") / "invoices"
    readme = (example / "README.md").read_text()
    # The fixtures stand in for the first block, which builds Borrowser and starts the site.
    _, first_run, recovery = re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)
    search_path = [str(binary("borrowser").parent), f"{sys.prefix}/bin", os.environ["PATH"]]
    cli = cli.with_env(SITE_URL=site.url(), PATH=os.pathsep.join(search_path))

    def shell(commands: str) -> str:
        with Process(["sh", "-ec", commands], cli.env, cwd=tmp_path) as process:
            return process.wait().ok().stdout

    assert f"report.bin: {len(site.report):,} bytes" in shell(first_run)
    assert (tmp_path / "invoices-out/report.bin").read_bytes() == site.report

    Session(cli, "acme").load(storage_state(account="forgotten"))
    run = Run.from_file(cli, example / "run.toml")
    run.wait_until_parked()
    shell(recovery)

    assert run.outcome() == SUCCEEDED
    assert run.output().keys() == {"files.txt", "report.bin", "summary.txt"}
