"""The ring of master keys."""

from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from testkit.cli import Cli
from testkit.deployment import Deployment, Fleet, new_master_key
from testkit.session import Session
from testkit.site import Site
from testkit.waiting import until


def primary_key(cli: Cli) -> str:
    (key_id,) = (str(key["id"]) for key in cli.json("key", "ls") if key["primary"])
    return key_id


def test_rotation_rewraps_keys_and_leaves_chunks_alone(
    deploy: type[Deployment], site: Site, profile: Path
) -> None:
    with deploy() as deployment:
        cli = deployment.cli
        session = Session.signed_in(cli, site)
        session.load(profile)
        sample = "SELECT substr(sealed, 1, 64) FROM chunks ORDER BY id LIMIT 1"
        old_key, old_chunk = primary_key(cli), deployment.sql(sample)
        assert cli.run("key", "retire", old_key).reason == "KEY_IN_USE"

        deployment.prepare_key_rotation()
        cli.ok("key", "rotate")

        new_key = primary_key(cli)
        in_use = {str(key["id"]): key["sessions"] for key in cli.json("key", "ls")}
        assert in_use == {old_key: 0, new_key: 1}
        assert deployment.sql(sample) == old_chunk

        cli.ok("key", "retire", old_key)
        deployment.stop()
        deployment.key_file.write_text(deployment.key_file.read_text().splitlines()[-1])
        deployment.start()
        assert "from=profile" in session.fetch(site.url("/echo"))


def test_rotation_and_pruning_fail_no_concurrent_borrow(
    deploy: type[Deployment], site: Site
) -> None:
    with deploy() as deployment, ThreadPoolExecutor(3) as pool:
        session = Session.signed_in(deployment.cli, site, "--keep", "1")
        borrows = [pool.submit(session.fetch, site.url(), *f) for f in [("--persist",), ()] * 4]

        keys = {primary_key(deployment.cli)}
        for borrow in as_completed(borrows):  # One rotation for each, while the others run.
            assert "Signed in" in borrow.result()
            deployment.prepare_key_rotation()
            deployment.cli.ok("key", "rotate")
            keys.add(primary_key(deployment.cli))

        assert len(keys) == 1 + len(borrows)
        until(lambda: [v["number"] for v in session.versions()] == [5], "one version is left")
        deployment.cli.ok("verify")


def test_a_wrong_or_missing_key_stops_start_up(deploy: type[Deployment], site: Site) -> None:
    with deploy() as deployment:
        session = Session.signed_in(deployment.cli, site)
        deployment.stop()
        right_key = deployment.key_file.read_text()

        deployment.key_file.write_text(new_master_key())
        wrong = deployment.vault_command().run()
        deployment.key_file.unlink()
        missing = deployment.vault_command().run()

        for refused in (wrong, missing):
            assert (refused.status, refused.stdout) == (1, "")
            assert "master key" in refused.stderr
        assert not deployment.key_file.exists()

        deployment.key_file.touch(mode=0o600)
        deployment.key_file.write_text(right_key)
        deployment.start()
        session.run("verify").ok()


def test_a_fleet_takes_keys_from_the_environment_and_never_makes_one(fleet: Fleet) -> None:
    vault = fleet.vault_command().with_env(BORROWSER_MASTER_KEY_FILE=None)

    refused = vault.run()
    assert refused.status == 1
    assert "BORROWSER_MASTER_KEY" in refused.stderr

    ring = ",".join(fleet.key_file.read_text().split())
    with vault.with_env(BORROWSER_MASTER_KEYS=ring).start() as replica:
        cli = fleet.cli.with_env(BORROWSER_URL=f"http://{replica.ready()['grpc']}")
        assert primary_key(cli) == primary_key(fleet.cli)
