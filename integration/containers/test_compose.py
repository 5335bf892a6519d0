"""`docker compose up`, by way of the manual's recipe for testcontainers."""

import json
import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest

from testkit import cdp
from testkit.containers.images import HARNESS, REPOSITORY, VAULT, loopback_ports_in
from testkit.envoy import lasting_port
from testkit.process import run
from testkit.session import storage_state, unique_name
from testkit.site import Site

SERVICES = ["postgres", "redis", "vault", "harness"]
IMAGES = {"vault-prebuilt": VAULT, "harness-prebuilt": HARNESS}


def compose(*args):
    return run("docker", "compose", "--project-directory", REPOSITORY, *args).ok().stdout


def services():
    """Those of every profile, started or not."""
    return json.loads(compose("--profile", "*", "config", "--format", "json"))["services"]


def inspect(service):
    (found,) = json.loads(run("docker", "inspect", compose("ps", "-q", service).strip()).stdout)
    return found


def recipe():
    manual = (REPOSITORY / "docs/deployment.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    names = {}
    exec(code, names)
    return names["running_borrowser"]


@pytest.fixture
def client(tmp_path):
    # A name of its own, so that `down --volumes` cannot reach a developer's logins.
    name = unique_name("borrowser-test")
    settings = {
        "COMPOSE_PROJECT_NAME": name,
        "BORROWSER_BINARIES": "prebuilt",
        "BORROWSER_PRIVATE_NETWORKS": "127.0.0.0/8,::1/128",
    }
    if run("docker", "compose", "version").status != 0:
        plugin = tmp_path / "cli-plugins/docker-compose"
        plugin.parent.mkdir()
        plugin.symlink_to(Path(sys.executable).with_name("docker-compose"))
        settings["DOCKER_CONFIG"] = str(tmp_path)
    with mock.patch.dict(os.environ, settings), ExitStack() as cleanup:
        cleanup.callback(compose, "--profile", "cli", "down", "--volumes", "--rmi", "local")
        # Under the names that Compose would give them, which saves it five builds.
        declared = services()
        for service in (each for each in declared if "build" in declared[each]):
            image = IMAGES[declared[service]["build"]["target"]]
            run("docker", "tag", image, f"{name}-{service}").ok()
        ports = str(lasting_port()), str(lasting_port())
        yield cleanup.enter_context(recipe()(REPOSITORY, name, *ports))
        sys.stderr.write(compose("logs"))  # pytest shows it beside a failure.


def in_cli(*args):
    return json.loads(compose("run", "--rm", "-T", "cli", "borrowser", *args, "--json"))


def test_up_lends_a_sandboxed_browser_and_keeps_the_login(client):
    containers = {service: inspect(service) for service in SERVICES}
    for container in containers.values():
        assert container["State"]["Health"]["Status"] == "healthy"
        assert not container["HostConfig"]["Privileged"]
        status = run("docker", "exec", container["Id"], "cat", "/proc/1/status").ok().stdout
        assert re.search(r"^Uid:\s+[1-9].*^CapBnd:\s+0+$", status, re.MULTILINE | re.DOTALL)
    limits = [
        containers["harness"]["HostConfig"][key] for key in ("ShmSize", "Memory", "PidsLimit")
    ]
    assert limits == [10 << 30, 16 << 30, 8192]
    declared = services()
    assert {"collector", "jaeger"} < declared.keys()
    assert {p["host_ip"] for s in declared.values() for p in s.get("ports", [])} == {"127.0.0.1"}
    doctor = in_cli("doctor")
    assert (doctor["sandboxed"], doctor["profiles_in_memory"]) == (True, True)

    with Site() as site, loopback_ports_in(containers["harness"]["Id"], site.port):
        # Headed, which takes the X server too.
        client.create_session("acme", site=site.url(), headed=True)
        client.import_state("acme", storage_state(account=site.issue_account_id()))
        with client.borrow("acme", persist=True) as loan, cdp.connect(loan.cdp_url) as browser:
            assert browser.heading(site.url()) == "Signed in"

    # Only the volumes are left, so the keys, the token and the versions must all be in them.
    compose("down")
    # A backup leaves this one out.
    run("docker", "volume", "rm", f"{os.environ['COMPOSE_PROJECT_NAME']}_redis-secrets").ok()
    compose("up", "--wait")

    assert in_cli("verify") == {"checked": 2, "damaged": []}
    assert client.get_session("acme").active_version == 2
