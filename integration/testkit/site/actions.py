"""What a visitor does on the sign-in site, through Playwright."""

from collections.abc import Sequence
from typing import Literal

from playwright.sync_api import Page

from testkit.site.logins import KINDS, PASSWORD, USER

_STORE_RANDOM_BYTES = """async (size) => {
    const root = await navigator.storage.getDirectory();
    const stream = await (await root.getFileHandle("ballast", { create: true })).createWritable();
    for (let written = 0; written < size; written += 65536)
        await stream.write(crypto.getRandomValues(new Uint8Array(65536)));
    await stream.close();
}"""


def heading(page: Page, url: str) -> str:
    page.goto(url)
    return page.inner_text("h1")


def sign_in(page: Page, site_url: str) -> None:
    page.goto(f"{site_url}/login")
    page.get_by_label("User").fill(USER)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button").click()
    page.get_by_role("heading", name="Signed in").wait_for()


def signed_in_kinds(
    page: Page,
    site_url: str,
    mode: Literal["login", "visit", "check"] = "check",
    only: Sequence[str] = KINDS,
) -> tuple[str, ...]:
    """The kinds of state that sign in. A `visit` replaces their tokens; a `check` does not."""
    page.goto(f"{site_url}/kinds?mode={mode}&only={','.join(only)}")
    return tuple(page.evaluate("window.signedInKinds"))


def store_ballast(page: Page, size_bytes: int) -> None:
    """Grows the profile by bytes that do not compress."""
    page.evaluate(_STORE_RANDOM_BYTES, size_bytes)
