"""What the first release stored opens in this one. Never regenerate the fixture; add another."""

from pathlib import Path

from testkit.deployment import Deployment
from testkit.session import Session

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
HARNESS_KEY = (FORMAT_1 / "home" / "harness.key").read_text()


def test_format_1_opens_whole(deploy: type[Deployment], tmp_path: Path) -> None:
    with deploy(BORROWSER_HARNESS_KEY=HARNESS_KEY) as deployment:
        deployment.restore(FORMAT_1)
        deployment.issue_tokens()
        cli = deployment.cli
        acme = Session(cli, "acme")

        assert cli.json("verify") == {"checked": 3, "damaged": []}
        shown = acme.show()
        assert (shown["status"], shown["active_version"], shown["keep"]) == ("ready", 3, 7)
        assert shown["proxy"] == "socks5://localhost:1"
        assert [(v["source"], v["format"]) for v in acme.versions()] == [
            ("rollback", "storage_state"),
            ("import", "profile_dir"),
            ("import", "storage_state"),
        ]
        state = acme.export("storage-state", tmp_path / "state").read_text()
        assert '"value":"frozen-cookie"' in state
        assert '"value":"frozen-storage"' in state
        assert "rollback" in [event["action"] for event in cli.json("audit")]
        assert acme.try_borrow().ok().stdout == "lent\n"

        (parked,) = cli.json("runs", "ls")
        assert (parked["state"], parked["steps_done"]) == ("parked", 1)
        Session(cli, "waiting").load(b"a=1")
        cli.ok("runs", "approve", parked["id"])
        assert cli.ok("runs", "logs", parked["id"], "--follow") == "first\nkept frozen-env folder\n"
