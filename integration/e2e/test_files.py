"""Files cross between the client's machine and the sandbox."""

from pathlib import Path

import pytest
from playwright.sync_api import Error, Page

from testkit.browsers import attach_page
from testkit.deployment import Deployment, Fleet
from testkit.private_disk import private_disk
from testkit.session import Session
from testkit.site import Site


def download_report(page: Page, site: Site, path: Path) -> None:
    page.goto(site.url("/files"))
    with page.expect_download() as download:
        page.get_by_role("link").click()
    download.value.save_as(path)


def test_download_and_upload(deployment: Deployment, site: Site, tmp_path: Path) -> None:
    saved = tmp_path / "saved.bin"
    with Session.signed_in(deployment.cli, site).page() as page:
        download_report(page, site, saved)
        page.get_by_label("File").set_input_files(saved)
        page.get_by_role("button", name="Upload").click()
        page.get_by_role("heading", name="Uploaded").wait_for()

    assert saved.read_bytes() == site.report
    assert site.uploads == {"saved.bin": site.report}


def test_a_remote_harness_never_writes_the_clients_path(site: Site, tmp_path: Path) -> None:
    # The servers see another disk at the client's download folder, as on another machine.
    with private_disk() as disk, Fleet(disk.enter) as remote:
        with (
            Session.signed_in(remote.cli, site).borrow() as loan,
            attach_page(loan.url, artifacts_dir=disk.path) as page,
        ):
            download_report(page, site, tmp_path / "saved.bin")
            assert disk.names() == []
        assert (tmp_path / "saved.bin").read_bytes() == site.report


def test_an_upload_by_path_is_refused(session: Session, site: Site, tmp_path: Path) -> None:
    (tmp_path / "host.txt").write_text("on the host")
    with session.borrow() as loan, attach_page(loan.url, is_local=True) as page:
        page.goto(site.url("/files"))
        with pytest.raises(Error):
            page.get_by_label("File").set_input_files(tmp_path / "host.txt", timeout=1000)
        assert "is_local" in loan.process.stderr.wait_for("an upload was refused")
