"""What installing the Python client gives: its pytest plugin, and a wheel that works alone."""

import sys
import sysconfig
import tarfile
from pathlib import Path

from testkit.cli import Cli, binary, clean_environment
from testkit.process import run
from testkit.python_client import user_environment
from testkit.session import storage_state

PROJECT = Path(__file__).parents[2] / "clients/python"


def test_the_pytest_fixtures_take_one_borrow_for_each_test(cli, session, site, tmp_path):
    (tmp_path / "test_user.py").write_text(f"""
import pytest

@pytest.mark.borrowser(persist=True)
def test_writes(borrowser_page):
    borrowser_page.goto({site.url("/files")!r})
    with borrowser_page.expect_download() as download:
        borrowser_page.get_by_role("link").click()
    download.value.save_as({str(tmp_path / "report")!r})

def test_reads(borrowser_loan):
    assert borrowser_loan.record.version == 2
""")
    flags = ["--borrowser-session", session.name, "--rootdir", tmp_path]
    assert "2 passed" in run(sys.executable, "-m", "pytest", *flags, tmp_path, env=cli.env).stdout
    listed = cli.json("borrows", "ls", "--session", session.name)
    assert [each["outcome"] for each in listed] == ["read_only", "stored"]
    assert (tmp_path / "report").read_bytes() == site.report


MAIN_JOB = """
import sys, borrowser
from websockets.sync.client import connect

assert borrowser.__file__.startswith(sys.prefix), borrowser.__file__
assert "grpc" not in sys.modules
client = borrowser.Client()
client.import_state("acme", sys.stdin.buffer.read())
with client.borrow("acme", persist=True) as loan, connect(loan.cdp_url, proxy=None) as browser:
    browser.send('{"id": 1, "method": "Storage.getCookies"}')
    print(browser.recv())
print("stored", loan.record.stored_version)

import subprocess
subprocess.run(["borrowser", "stop"], check=True)
print("restarted", client.get_session("acme").active_version)
"""


def test_the_wheel_starts_the_embedded_server_and_borrows(tmp_path):
    # This makes the sdist, and the wheel from that, so both are tested.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, PROJECT).ok()
    (wheel,), (sdist,) = tmp_path.glob("*.whl"), tmp_path.glob("*.tar.gz")
    with tarfile.open(sdist) as packed:
        assert {"LICENSE", "py.typed", "v1.pyi"} <= {Path(n).name for n in packed.getnames()}

    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv").ok()
    pip = [sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check"]
    run(*pip, "install", "--no-compile", wheel, "websockets").ok()
    packages = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "venv"}))
    metadata = next(packages.glob("borrowser-*/METADATA")).read_text()
    assert "License-Expression: Apache-2.0" in metadata

    # Too long for a socket's address.
    home = {"BORROWSER_HOME": str(tmp_path / ("long name " * 12))}
    cli = Cli([binary("borrowser")], clean_environment() | home)
    script = [python, "-I", "-c", MAIN_JOB]
    assert "is not on PATH" in run(*script, env=cli.env | {"PATH": ""}).stderr
    try:
        done = run(*script, env=user_environment(cli), stdin=storage_state(from_wheel="yes")).ok()
    finally:
        cli.run("stop")
    assert all(part in done.stdout for part in ("from_wheel", "stored 2", "restarted 2"))
