"""A folder, a server and a site, arranged as a reader of the manual would have them."""

import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from testkit.cli import binary
from testkit.cloud import Cloud, CloudEmbedded
from testkit.manual.blocks import Block
from testkit.process import Arg
from testkit.session import Session, storage_state
from testkit.site import Site
from testkit.waiting import TIMEOUT_SECONDS

# All that a block finds on PATH, so that one which would change this machine fails instead.
_TOOLS = ("bash", "cat", "cp", "curl", "grep", "head", "mkdir", "rm", "sh")
_LIST_IT = "if it cannot run here, list it in e2e/test_docs.py"


class Stage:
    """The session `acme` is signed in to the test site, and every provider is the emulator."""

    def __init__(self, folder: Path, site: Site, cleanup: ExitStack) -> None:
        self.site, self.cleanup = site, cleanup
        self.folder, self._bin = folder / "work", folder / "bin"
        self.folder.mkdir()
        self._bin.mkdir()
        self.cloud = cleanup.enter_context(Cloud())
        settings = {"BORROWSER_STEP_MOUNTS": sys.prefix, "BORROWSER_SPARE_BROWSERS": "0"}
        self.server = cleanup.enter_context(CloudEmbedded(self.cloud, **settings))
        self.session = Session(self.server.cli, "acme")
        self.account = site.issue_account_id()
        self.env = self.server.cli.env | {
            "HOME": str(folder),
            "PATH": str(self._bin),
            "no_proxy": "*",
        }
        self.allow(*_TOOLS, *map(binary, ("borrowser", "vault-svc", "harness-svc")))
        self.add_command("python3", f'exec "{sys.executable}" "$@"')
        # The test site has no such pages, and its front page says whether one is signed in.
        self.replacements = {
            r"https://acme\.example(/api)?/invoices": site.url("/"),
            r"https://acme\.example": site.url(),
            r"acme\.example": site.HOST,
        }

    def sign_in(self) -> None:
        self.session.run("create", *self.site.policy).ok()
        self.session.load(storage_state(account=self.account))

    def allow(self, *programs: Arg) -> None:
        for program in programs:
            found = shutil.which(program)
            assert found, f"{program} is missing; run `make deps`"
            (self._bin / Path(program).name).symlink_to(found)

    def add_command(self, name: str, code: str) -> None:
        (self._bin / name).write_text(f"#!/bin/sh\n{code}\n")
        (self._bin / name).chmod(0o755)

    def write(self, name: str, content: str) -> None:
        (self.folder / name).write_text(self.localised(content))

    def localised(self, text: str) -> str:
        for pattern, replacement in self.replacements.items():
            text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
        return text

    def _check_addresses(self, text: str) -> None:
        """Whatever address no replacement covers would be somebody else's."""
        for pattern in self.replacements:
            text = re.sub(pattern, "<ours>", text, flags=re.MULTILINE)
        foreign = re.findall(r"\b(?:http|ws)s?://[\w.:@-]+", text)
        assert not foreign, f"nothing stands in for {foreign}; {_LIST_IT}"

    def shell(self, script: str) -> list[str]:
        return ["bash", "-euo", "pipefail", "-c", self.localised(script)]

    def run(self, *argv: Arg) -> None:
        done = subprocess.run(
            argv,
            env=self.env,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            timeout=TIMEOUT_SECONDS * 2,
        )
        assert done.returncode == 0, f"it exited with {done.returncode}; {_LIST_IT}"

    def perform(self, block: Block) -> None:
        """Runs a block in the way that its language and content call for."""
        self._check_addresses(block.text)
        match block.language:
            case "sh":
                self.run(*self.shell(block.text))
            case "toml":
                self.write("run.toml", block.text)
                self.run("borrowser", "run", "run.toml")
            case "python":
                self.write("block.py", block.text)
                self.run(*self._python_command(block.text))
            case other:
                raise AssertionError(f"nothing runs a block of {other!r}; {_LIST_IT}")

    def _python_command(self, code: str) -> list[str]:
        if "session-launch" in code:
            self.write("run.toml", '[[steps]]\nname = "block"\nscript = ["python3", "block.py"]')
            return ["borrowser", "run", "run.toml", "--session", "acme"]
        if "CDP_URL" in code:
            return ["borrowser", "borrow", "acme", "--", "python3", "block.py"]
        return ["python3", *(["-m", "pytest"] if "def test_" in code else []), "block.py"]
