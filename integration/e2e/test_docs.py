"""Every fenced block of the README and the docs is run, unless a list here says why not.

A new block needs no entry if it runs as it is: against an embedded server whose session `acme` is
signed in to https://acme.example. Give it files or other hosts in testkit/manual/props.py. A block
marked `text` is a figure or sample output. All blocks get their syntax and their flags checked.
"""

import os
import re
from contextlib import ExitStack
from dataclasses import replace

import pytest

from testkit.certificates import Authority
from testkit.manual import props, syntax
from testkit.manual.blocks import Block, all_blocks
from testkit.manual.stage import Stage
from testkit.postgres import Database
from testkit.process import Process

# By page, and some text of the block.
NOT_RUN = {
    ("architecture.md", "your script"): "a figure",
    ("clients.md", "mcpServers"): "an MCP host's settings; test_recipes.py runs the same command",
    ("clients.md", "puppeteer"): "the tests install nothing from npm",
    ("cloud.md", '"browser_id"'): "a file format",
    ("deployment.md", "docker compose"): "it needs a Docker engine, as the container suite does",
    ("deployment.md", "resources:"): "it needs a cluster; test_manifests.py checks the overlays",
    ("operations.md", "abi <abi"): "an AppArmor profile for the host",
    ("runs.md", "/opt/steps"): "it installs into /opt; test_run_playwright.py mounts a virtualenv",
    ("signing-in.md", "the window's address"): "it waits for a person at the window",
    ("signing-in.md", "session.needs_login"): "a sample notice",
    ("storage.md", "ciphertext"): "a file format",
    ("storage.md", "message Manifest"): "a file format",
}

# These lines are left out of whichever block has them.
LINES_NOT_RUN = {
    r"make ": "it builds, or runs these very tests",
    r"cargo install ": "the binaries under test stand in for it",
    r"pip install ": "the tests' virtualenv stands in for it",
}

# These make sense only in order, so `test_the_fleet_walkthrough` runs them.
FLEET_WALKTHROUGH = [
    ("operations.md", text)
    for text in (
        "vault-svc keygen >",
        "vault-svc --listen",
        "harness-svc --listen",
        "$(cat admin.token)",
        "pg_dump",
        "pg_restore",
    )
]

BLOCKS = all_blocks()


def without_skipped_lines(block):
    skipped = re.compile(f"^({'|'.join(LINES_NOT_RUN)}).*\n", re.MULTILINE)
    return replace(block, text=skipped.sub("", block.text))


def stands_alone(block):
    is_listed = any(block.matches(key) for key in [*NOT_RUN, *FLEET_WALKTHROUGH])
    return block.text.strip() and block.language != "text" and not is_listed


@pytest.fixture
def stage(tmp_path, site):
    with ExitStack() as cleanup:
        yield Stage(tmp_path, site, cleanup)


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_syntax_and_flags(block):
    syntax.check(block)


@pytest.mark.parametrize(
    "block", [block for block in map(without_skipped_lines, BLOCKS) if stands_alone(block)], ids=str
)
def test_it_runs(block, stage, site):
    props.provide(stage, block.text)
    stage.perform(block)
    visits = [request for request in site.requests if request.path in ("/", "/files")]
    assert all("account" in visit.cookies for visit in visits), "it was not signed in"


def test_the_fleet_walkthrough(stage):
    set_up, vault, harness, use, back_up, restore = (
        next(block.text for block in BLOCKS if block.matches(key)) for key in FLEET_WALKTHROUGH
    )
    database = Database(os.environ["BORROWSER_TEST_POSTGRES_URL"])
    database.create()
    stage.cleanup.callback(database.drop)
    authority = Authority(stage.folder)
    authority.issue("vault")
    authority.issue("harness")
    stage.env["BORROWSER_CA"] = authority.certificate
    stage.env["PATH"] += os.pathsep + os.environ["PATH"]  # Debian's pg_dump is a Perl wrapper.
    stage.replacements |= {
        r"postgres://\S+": f"'{database.url}'",
        r"redis://\S+": os.environ["BORROWSER_TEST_REDIS_URL"],
        r"0\.0\.0\.0|\w+\.example\.com": "127.0.0.1",
        r"^(\S+ --listen)": r"exec \1",
        **{f":{port}\\b": f":{props.free_port()}" for port in (7460, 7461, 7462)},
    }
    exported = []

    def in_the_same_shell(text):
        command = stage.shell("".join(exported) + text)
        exported.extend(re.findall(r"^export .*\n", text, re.MULTILINE))
        return command

    def with_the_servers_up(text):
        with ExitStack() as servers:
            for start in (vault, harness):
                process = Process(in_the_same_shell(start), stage.env, stage.folder)
                servers.enter_context(process).ready()
            stage.run(*in_the_same_shell(text))

    props.provide(stage, "state.json")
    stage.run(*in_the_same_shell(set_up))
    with_the_servers_up(f"{use}borrowser import kept state.json\n{back_up}")
    database.drop()
    database.create()
    for key_file in ("master.keys", "harness.secret"):
        (stage.folder / key_file).write_text("lost")
    stage.run(*in_the_same_shell(restore))
    with_the_servers_up("borrowser verify kept")


def test_each_entry_of_the_lists_names_a_block():
    assert [key for key in NOT_RUN if not any(block.matches(key) for block in BLOCKS)] == []


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("borrowser borrow acme --persits -- true", "no flag --persits"),
        ("id=$(borrowser runs lgos 1)", "names no command"),
        ("A=b docker compose run --rm cli borrowser ls --al", "no flag --al"),
        ("make nothing", "make has no nothing"),
    ],
)
def test_a_wrong_command_is_caught(script, complaint):
    with pytest.raises(AssertionError, match=complaint):
        syntax.check(Block("new.md", 1, "sh", script))


def test_a_new_block_that_cannot_run_fails(stage):
    for language, text in [("sh", "uname"), ("sh", "echo https://example.com"), ("js", "1")]:
        with pytest.raises(AssertionError, match="list it"):
            stage.perform(Block("new.md", 1, language, text))
