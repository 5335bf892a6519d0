"""Prints a signed-in page's text, with Playwright and no Borrowser client.

CDP_ENDPOINT='ws://HOST:PORT/v1/sessions/acme/cdp?persist=true' BORROWSER_TOKEN=... \
    python3 playwright_endpoint.py https://acme.example/invoices
"""

import os
import sys

from playwright.sync_api import sync_playwright

endpoint = os.environ["CDP_ENDPOINT"]
headers = {"Authorization": f"Bearer {os.environ['BORROWSER_TOKEN']}"}

with (
    sync_playwright() as playwright,
    # Connecting waits in the session's queue, for longer than Playwright would by default.
    playwright.chromium.connect_over_cdp(endpoint, headers=headers, timeout=0) as browser,
):
    page = browser.contexts[0].new_page()
    page.goto(sys.argv[1])
    print(page.inner_text("body"))
