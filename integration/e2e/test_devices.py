"""A session's browsers look like one device."""

import pytest

from testkit.cloud import Cloud, CloudEmbedded
from testkit.session import Session

AGENT = "Mozilla/5.0 (X11; Linux x86_64) Pinned/1.0"
PINNED = (f"--user-agent={AGENT}", "--locale=de_CH.UTF-8", "--time-zone=Asia/Tokyo")
LOOKS = """() => {
    const { locale, timeZone } = Intl.DateTimeFormat().resolvedOptions();
    return [navigator.userAgent, navigator.language, locale, timeZone];
}"""
EXPECTED = [AGENT, "de-CH", "de-CH", "Asia/Tokyo"]


def assert_pinned(page, site):
    page.goto(site.url("/echo"))
    assert page.evaluate(LOOKS) == EXPECTED
    headers = site.requests[-1].headers
    assert (headers["User-Agent"], headers["Accept-Language"]) == (AGENT, "de-CH,de;q=0.9")


@pytest.mark.parametrize("mode", ["--no-headed", "--headed"])
def test_a_pinned_device_is_what_the_site_sees(cli, site, mode):
    session = Session.signed_in(cli, site, *PINNED, "--window=1440x900", mode)
    with session.page("--persist") as page:
        assert_pinned(page, site)
        assert page.evaluate("[screen.width, screen.height]") == [1440, 900]
        assert abs(page.evaluate("outerWidth") - 1440) <= 1
    assert "Signed in" in session.fetch(site.url())


def test_a_headed_browser_does_not_say_that_it_is_headless(session, site):
    def agent():
        session.fetch(site.url())
        return site.requests[-1].headers["User-Agent"]

    assert "Headless" in agent()
    session.run("set", "--headed").ok()
    assert "Headless" not in agent()


def test_the_device_goes_to_a_cloud_browser_too(site):
    with Cloud() as cloud, CloudEmbedded(cloud) as server:
        session = Session.signed_in(server.cli, site, *PINNED, "--window=1440x900")
        with session.page("--provider=steel") as page:
            assert_pinned(page, site)
        assert cloud.requests("create")[0].body["dimensions"] == {"width": 1440, "height": 900}


def test_a_bad_device_is_refused_and_a_pin_can_be_undone(session):
    bad = ["--locale=german", "--time-zone=CEST+2", "--window=10x10", "--user-agent=a\nb"]
    assert [session.run("set", flag).reason for flag in bad] == ["INVALID_ARGUMENT"] * 4
    session.run("set", *PINNED, "--window=800x600").ok()
    session.run("set", "--user-agent=", "--locale=", "--time-zone=", "--window=").ok()
    shown = session.show()
    assert [shown[key] for key in ("user_agent", "locale", "time_zone", "window")] == [None] * 4
