"""Every format that people have, judged by what the browser then sends and holds."""

import json
from pathlib import Path

import pytest

from state_files import COOKIES_TXT, SELENIUM, STATE_FILES, Expected, StateFile, cookie
from testkit import cdp
from testkit.browsers import attach_page
from testkit.cli import Cli
from testkit.session import Session
from testkit.site import Site


def values(cookies: Expected) -> dict[str, str]:
    return {name: attributes.get("value", "v") for name, attributes in cookies.items()}


def assert_browser_matches(cdp_url: str, site: Site, file: StateFile) -> None:
    embedded_url = site.url("/echo", site.EMBEDDED_HOST)
    with attach_page(cdp_url) as page:
        page.goto(site.url("/echo"))
        page.goto(site.url("/echo", site.SUBDOMAIN))
        page.goto(site.url("/embed", url=embedded_url))
        page.goto(site.url("/embed", site.SSO_HOST, url=embedded_url))
        page.goto(embedded_url)
    with cdp.connect(cdp_url) as client:
        jar = client.call("Storage.getCookies")["cookies"]

    assert site.requests[0].cookies == values(file.host_only | file.with_subdomains)
    assert site.cookies_sent(site.SUBDOMAIN) == [values(file.with_subdomains)]
    assert site.cookies_sent(site.EMBEDDED_HOST) == [values(file.partitioned), {}, {}]
    expected = file.host_only | file.with_subdomains | file.partitioned
    held = {each["name"]: each | {"expires": int(each["expires"])} for each in jar}
    assert {name: {key: held[name].get(key) for key in expected[name]} for name in held} == expected


@pytest.mark.parametrize("file", STATE_FILES.values(), ids=STATE_FILES.keys())
def test_cookies_arrive_where_they_belong(cli: Cli, site: Site, file: StateFile) -> None:
    session = Session.create(cli, *site.policy)

    report = session.load(file.text.encode(), "--site", site.url())

    assert report["cookies"] == len(file.host_only | file.with_subdomains | file.partitioned)
    assert len(report["skipped"]) == len(file.skipped)
    for name in file.skipped:
        assert any(name in each["what"] and each["why"] for each in report["skipped"])
    with session.borrow() as loan:
        assert_browser_matches(loan.url, site, file)


@pytest.mark.parametrize("file", [SELENIUM, COOKIES_TXT], ids=["json", "cookies-txt"])
def test_encoding_and_line_endings_change_nothing(
    session: Session, tmp_path: Path, file: StateFile
) -> None:
    def round_trip(content: bytes) -> object:
        session.load(content)
        return json.loads(session.export("storage-state", tmp_path / "out.json").read_text())

    plain = round_trip(file.text.encode())
    from_windows = f"\n{file.text}\n\n".replace("\n", "\r\n")

    for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
        assert round_trip(f"\ufeff{from_windows}".encode(encoding)) == plain, encoding


def test_a_cookie_header_needs_a_site(cli: Cli, site: Site) -> None:
    session = Session(cli)

    refused = session.run("import", "-", stdin=b"Cookie: a=b")
    assert refused.status != 0
    assert "--site" in refused.stderr

    report = session.load(b"Cookie: a=b", "--site", site.url())
    assert (report["session"]["status"], report["version"]["number"]) == ("ready", 1)


def test_agent_browser_state(session: Session, site: Site) -> None:
    origin = {
        "origin": site.url(),
        "localStorage": [{"name": "local", "value": "1"}],
        "sessionStorage": [{"name": "tab", "value": "2"}],
    }
    state = {"cookies": [cookie("zero", expires=0, size=5, session=True)], "origins": [origin]}
    session.load(json.dumps(state).encode())

    with session.page() as page:
        page.goto(site.url("/echo"))
        assert page.evaluate("[{...localStorage}, firstScriptSaw]") == [
            {"local": "1"},
            {"tab": "2"},
        ]
    assert site.cookies_sent() == [{"zero": "v"}]


def test_steel_storage_by_hostname_and_by_origin(session: Session, site: Site) -> None:
    store = {"id": 0, "name": "logins", "records": [{"key": "token", "value": "three"}]}
    state = {
        "localStorage": {site.HOST: {"local": "1"}},
        "sessionStorage": {site.url(): {"tab": "2"}},
        "indexedDB": {site.url(): [{"id": 0, "name": "tokens", "data": [store]}]},
    }
    session.load(json.dumps(state).encode())

    with session.page() as page:
        page.goto(site.url("/kinds", only="indexed_db"))
        assert page.evaluate("[{...localStorage}, firstScriptSaw]") == [
            {"local": "1"},
            {"tab": "2"},
        ]
        assert page.evaluate("kinds.indexed_db.read()") == "three"


def test_many_origins_arrive_whole_and_survive_a_write_back(
    session: Session, site: Site, tmp_path: Path
) -> None:
    items = {"plain": "1", "clé": "é", "鍵": "値 🙂", "": ""}
    listed = [{"name": name, "value": value} for name, value in items.items()]
    hosts = [site.HOST, site.SSO_HOST, *(f"o{number}.localhost" for number in range(3))]
    origins = [{"origin": site.url(host=host), "localStorage": listed} for host in hosts]
    session.load(json.dumps({"origins": origins}).encode())

    for flags in (["--persist"], []):
        with session.page(*flags) as page:
            for host in hosts[:2]:
                page.goto(site.url("/echo", host=host))
                assert page.evaluate("names => names.map(n => localStorage[n])", [*items]) == [
                    *items.values()
                ]
    exported = json.loads(session.export("storage-state", tmp_path / "state").read_text())
    assert [len(origin["localStorage"]) for origin in exported["origins"]] == [4] * 5
