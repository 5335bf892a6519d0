"""`make demo`: sign in to a local site once, then lend that browser out.

Usage: demo.py PATH_TO_BORROWSER. Borrowser runs this file again as each borrow's command.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from testkit.browsers import attach_page
from testkit.cli import clean_environment
from testkit.site import KINDS, Site
from testkit.site.actions import sign_in, signed_in_kinds

SCREENSHOT = "demo.png"


def drive_browser(step: str, site_url: str) -> None:
    """An ordinary Playwright script, but for where its browser comes from."""
    with attach_page(os.environ["CDP_URL"]) as page:
        if step == "sign-in":
            sign_in(page, site_url)
            kinds = signed_in_kinds(page, site_url, "login")
        else:
            kinds = signed_in_kinds(page, site_url, "visit" if step == "rotate" else "check")
        if step == "screenshot":
            page.set_viewport_size({"width": 960, "height": 680})
            page.screenshot(path=SCREENSHOT)
    print(f"  {step}: signed in {len(kinds)} of {len(KINDS)} ways", flush=True)
    if kinds != KINDS:
        sys.exit(f"lost: {', '.join(sorted(set(KINDS) - set(kinds)))}")


class Demo:
    def __init__(self, borrowser: str, home: str, site: Site) -> None:
        self._borrowser = borrowser
        self._env = clean_environment() | {"BORROWSER_HOME": home}
        self._site = site

    def play(self) -> None:
        say(f"Sign in once. The site keeps {len(KINDS)} logins, one in each kind of browser state.")
        self.run("create", "acme", *self._site.policy)
        self.run("login", "acme", step="sign-in")

        say("Three read-only borrows at once, each in a sandboxed browser of its own.")
        self.run("borrow", "acme", step="read", copies=3)

        say("A persisting borrow. The site replaces every token, and the new ones are stored.")
        self.run("borrow", "acme", "--persist", step="rotate")
        self.run("versions", "acme")

        say("The old tokens no longer work, so this borrow proves the write-back.")
        self.run("borrow", "acme", step="screenshot")

    def run(self, *args: str, step: str | None = None, copies: int = 1) -> None:
        script = ["--", sys.executable, __file__, step, self._site.url()] if step else []
        shown = f"$ borrowser {shlex.join(args)}" + (f" -- python demo.py {step}" if step else "")
        print(*[shown] * copies, sep=" &\n", flush=True)
        argv = [self._borrowser, *args, *script]
        commands = [subprocess.Popen(argv, env=self._env) for _ in range(copies)]
        statuses = [command.wait() for command in commands]
        if any(statuses):
            sys.exit("The demo failed. `borrowser doctor` checks what this machine lacks.")


def say(text: str) -> None:
    print(f"\n# {text}", flush=True)


def main(borrowser: str) -> None:
    with tempfile.TemporaryDirectory(prefix="borrowser-demo") as home, Site() as site:
        demo = Demo(borrowser, home, site)
        try:
            demo.play()
        finally:
            demo.run("stop")
    say(f"Done. The last borrow's page is in {Path(SCREENSHOT).resolve()}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case [borrowser]:
            main(borrowser)
        case [step, site_url]:
            drive_browser(step, site_url)
        case _:
            sys.exit(__doc__)
