"""The script: it drives the signed-in browser and puts what it finds in /work/out."""

import os
import subprocess
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

OUT = Path("/work/out")


def signed_in(page: Page, site_url: str) -> bool:
    page.goto(site_url)
    return page.inner_text("h1") == "Signed in"


def save_files(page: Page, site_url: str) -> None:
    page.goto(f"{site_url}/files")
    (OUT / "files.txt").write_text(page.inner_text("main"))
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the report").click()
    download.value.save_as(OUT / "report.bin")


def main() -> None:
    site_url = os.environ["SITE_URL"]
    cdp_url = subprocess.check_output(["session-launch"], text=True).strip()
    with sync_playwright() as playwright:
        page = playwright.chromium.connect_over_cdp(cdp_url).new_page()
        if not signed_in(page, site_url):
            # This ends the script and parks the run.
            subprocess.check_call(["session-invalid", "the account page says signed out"])
        save_files(page, site_url)


if __name__ == "__main__":
    main()
