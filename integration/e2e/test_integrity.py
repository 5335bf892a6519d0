"""The database alone gives nothing away, and nothing altered in it reaches a browser."""

import base64
import secrets
from contextlib import ExitStack
from pathlib import Path

import pytest

from testkit.browsers import attach_page
from testkit.deployment import Deployment, Fleet
from testkit.redis_monitor import redis_commands
from testkit.session import Session, storage_state
from testkit.site import Site

# Each sets one column of the victim's rows. `other` and `foreign` are sessions that stay intact.
DAMAGE = {
    "flipped-chunk": "UPDATE chunks SET sealed = {flipped_chunk}",
    "flipped-manifest": "UPDATE versions SET manifest = {flipped_manifest}",
    "truncated-chunk": "UPDATE chunks SET sealed = substr(sealed, 1, length(sealed) - 1)",
    "swapped-chunk": "UPDATE chunks SET sealed = "
    "(SELECT sealed FROM chunks WHERE session_id = {victim} ORDER BY id LIMIT 1)",
    "older-manifest": "UPDATE versions SET manifest = "
    "(SELECT manifest FROM versions WHERE session_id = {victim} AND number = 1)",
    "other-sessions-manifest": "UPDATE versions SET manifest = "
    "(SELECT manifest FROM versions WHERE session_id = {other} AND number = 2)",
    "other-tenants-manifest": "UPDATE versions SET manifest = "
    "(SELECT manifest FROM versions WHERE session_id = {foreign} AND number = 2)",
}


def row_id(name: str) -> str:
    return f"(SELECT id FROM sessions WHERE name = '{name}')"


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_found_before_it_reaches_a_browser(
    deployment: Deployment, site: Site, profile: Path, damage: str
) -> None:
    victim, other = (Session.signed_in(deployment.cli, site) for _ in range(2))
    foreign = Session.signed_in(deployment.new_tenant(), site)
    victim.load(profile)
    for session in (other, foreign):
        session.load(storage_state(second="version"))
    victim.run("verify").ok()

    statement = DAMAGE[damage].format(
        victim=row_id(victim.name),
        other=row_id(other.name),
        foreign=row_id(foreign.name),
        flipped_chunk=deployment.flip_bit("sealed"),
        flipped_manifest=deployment.flip_bit("manifest"),
    )
    deployment.sql(f"{statement} WHERE session_id = {row_id(victim.name)}")

    borrow, verdict = victim.try_borrow(), victim.run("verify")
    assert (borrow.reason, borrow.stdout) == ("DATA_DAMAGED", "")
    assert verdict.status != 0
    assert victim.name in verdict.stdout + verdict.stderr
    other.run("verify").ok()


def test_verify_opens_every_kept_version(deploy: type[Deployment], site: Site) -> None:
    with deploy() as deployment:
        session = Session.signed_in(deployment.cli, site)
        session.load(storage_state(second="version"))
        deployment.cli.ok("verify")

        flipped = deployment.flip_bit("manifest")
        deployment.sql(f"UPDATE versions SET manifest = {flipped} WHERE number = 1")

        verdict = deployment.cli.run("verify")
        assert verdict.status != 0
        assert session.name in verdict.stdout + verdict.stderr
        assert "second=version" in session.fetch(site.url("/echo"))


def test_no_secret_is_in_the_database_redis_or_logs(deploy: type[Deployment], site: Site) -> None:
    canary = f"canary{secrets.token_hex(12)}"
    redis: list[str] = []
    with deploy(BORROWSER_LOG="debug") as deployment:
        with ExitStack() as stack:
            if isinstance(deployment, Fleet):
                redis = stack.enter_context(redis_commands(deployment.redis_url))
            token = deployment.cli.ok("token", "create", "any", "--role", "borrower").strip()
            session = Session.create(deployment.cli, *site.policy)
            session.load(storage_state(imported=canary))
            refused = session.run("import", "-", stdin=storage_state(cut=canary)[:-9])
            with session.borrow("--persist") as loan:
                with attach_page(loan.url) as page:
                    page.goto(site.url("/set", cookie=f"set={canary}; Max-Age=3600"))
                    page.evaluate("(v) => localStorage.a = sessionStorage.a = v", canary)
                notes = loan.end().ok().stderr
            assert session.fetch(site.url("/echo")).count(canary) == 2
        places = {
            "dump": deployment.dump(),
            "redis": "\n".join(redis).encode(),
            "messages": (refused.stderr + notes + deployment.cli.ok("audit")).encode(),
        }
        deployment.stop()
        places["logs"] = deployment.logs().encode()

    assert session.name.encode() in places["dump"]  # The search would find plain text.
    for secret in (canary.encode(), token.encode(), loan.url.rpartition("/")[2].encode()):
        forms = (secret, secret.hex().encode(), base64.b64encode(secret).rstrip(b"="))
        assert [name for name, data in places.items() if any(f in data for f in forms)] == []


def test_backup_and_restore(deploy: type[Deployment], site: Site, tmp_path: Path) -> None:
    with deploy() as deployment:
        session = Session.signed_in(deployment.cli, site)
        session.fetch(site.url(), "--persist")
        deployment.back_up(tmp_path)
        session.run("rm", "--yes").ok()

        deployment.restore(tmp_path)

        deployment.cli.ok("verify")
        assert "Signed in" in session.fetch(site.url(), "--persist")
        assert session.state() == ("ready", 3)
