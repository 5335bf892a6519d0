"""Signs in to the test kit's site: `borrowser login NAME -- python3 sign_in.py`.

It is kept outside the runs' folders, because an agent can read everything in those.
"""

import os

from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    page = playwright.chromium.connect_over_cdp(os.environ["CDP_URL"]).new_page()
    page.goto(f"{os.environ['SITE_URL']}/login")
    page.get_by_label("User").fill("ada")
    page.get_by_label("Password").fill("correct-horse")
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("heading", name="Signed in").wait_for()
