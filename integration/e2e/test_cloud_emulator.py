"""The providers' own SDKs accept the emulator. No Borrowser here."""

import json
import uuid
from urllib.request import ProxyHandler, build_opener

import browserbase
import kernel
import pytest
import steel
from browser_use_sdk.v4 import BrowserUse, BrowserUseError
from websockets.exceptions import InvalidStatus

from testkit import cdp
from testkit.cloud import API_KEY, OTHER_API_KEY, Cloud, Fault
from testkit.site import Site
from testkit.waiting import until

pytest_plugins = ["testkit.cloud.fixtures"]


def options(cloud: Cloud, provider: str, key: str = API_KEY) -> dict[str, object]:
    common = {"api_key": key, "base_url": cloud.base_url(provider), "max_retries": 0}
    if provider == "steel":
        common["steel_api_key"] = common.pop("api_key")
    # Otherwise these SDKs accept a reply of any shape.
    return common | ({} if provider == "browser-use" else {"_strict_response_validation": True})


def test_browser_use(cloud: Cloud, site: Site) -> None:
    cloud.cdp.real = True
    browsers = BrowserUse(**options(cloud, "browser-use")).browsers

    made = browsers.create(metadata={"k": "v"}, timeout=5)

    discovery = made.cdp_url.replace("?", "/json/version?")
    with build_opener(ProxyHandler({})).open(discovery) as reply:
        url = json.load(reply)["webSocketDebuggerUrl"]
    with cdp.connect(url) as client:
        assert client.heading(site.url("/echo")) == "No cookies"
    assert [item.id for item in browsers.list(metadata=["k=v"]).items] == [made.id]
    assert browsers.list(page_size=2).total_items == 3
    assert browsers.stop(made.id).finished_at
    assert browsers.get(made.id).cdp_url is None
    with pytest.raises(BrowserUseError, match="240 minutes"):
        browsers.create(timeout=241)
    with pytest.raises(BrowserUseError, match="not found"):
        BrowserUse(**options(cloud, "browser-use", OTHER_API_KEY)).browsers.get(made.id)


@pytest.mark.parametrize("honoured", [False, True])
@pytest.mark.parametrize("field", ["clientSessionId", "idempotency_key"])
def test_a_repeated_browser_use_create(cloud: Cloud, field: str, honoured: bool) -> None:
    cloud.switches.client_session_id = "honoured" if honoured else "ignored"
    cloud.switches.idempotency_key = honoured
    browsers = BrowserUse(**options(cloud, "browser-use")).browsers
    key = {field: str(uuid.uuid4())}

    assert (browsers.create(**key).id == browsers.create(**key).id) == honoured


def test_browserbase(cloud: Cloud) -> None:
    sessions = browserbase.Browserbase(**options(cloud, "browserbase")).sessions

    kept = sessions.create(user_metadata={"k": "v"}, keep_alive=True, api_timeout=60)
    fleeting = sessions.create()

    for session in (kept, fleeting):
        with cdp.connect(session.connect_url) as client:
            assert client.call("Browser.getVersion")["product"]
    until(lambda: sessions.retrieve(fleeting.id).status == "COMPLETED", "the disconnect ends it")
    found = sessions.list(q="user_metadata['k']:'v'")
    assert [(session.id, session.status) for session in found] == [(kept.id, "RUNNING")]
    assert sessions.update(kept.id, status="REQUEST_RELEASE").status == "COMPLETED"
    with pytest.raises(InvalidStatus, match="410"), cdp.connect(kept.connect_url):
        pass
    with pytest.raises(browserbase.BadRequestError, match="Unrecognized"):
        sessions.create(extra_body={"surprise": 1})


def test_steel(cloud: Cloud) -> None:
    sessions = steel.Steel(**options(cloud, "steel")).sessions
    key = str(uuid.uuid4())

    made = sessions.create(session_id=key, api_timeout=60_000)

    with pytest.raises(InvalidStatus, match="401"), cdp.connect(made.websocket_url):
        pass
    with cdp.connect(f"{made.websocket_url}&apiKey={API_KEY}") as client:
        assert client.call("Browser.getVersion")["product"]
    with pytest.raises(steel.ConflictError):
        sessions.create(session_id=key)
    assert [session.id for session in sessions.list(limit=2)][2:] == [key]
    assert sessions.release(key).success
    assert sessions.retrieve(key).status == "released"


def test_kernel(cloud: Cloud) -> None:
    browsers = kernel.Kernel(**options(cloud, "kernel")).browsers

    made = browsers.create(name="one", tags={"k": "v"}, timeout_seconds=60)

    with pytest.raises(kernel.ConflictError):
        browsers.create(name="one")
    assert browsers.retrieve("one").session_id == made.session_id
    assert len(list(browsers.list(limit=2))) == 3
    browsers.delete_by_id(made.session_id)
    assert list(browsers.list(tags={"k": "v"})) == []
    assert [bool(b.deleted_at) for b in browsers.list(tags={"k": "v"}, status="all")] == [True]
    with pytest.raises(kernel.NotFoundError):
        browsers.delete_by_id(made.session_id)


@pytest.mark.parametrize(
    ("fault", "error", "made"),
    [
        (Fault(lose="after"), kernel.APIConnectionError, 1),
        (Fault(500, applied=True), kernel.InternalServerError, 1),
        (Fault(429, retry_after=1), kernel.RateLimitError, 0),
    ],
)
def test_a_fault(cloud: Cloud, fault: Fault, error: type[Exception], made: int) -> None:
    cloud.inject(fault, "create")

    with pytest.raises(error):
        kernel.Kernel(**options(cloud, "kernel")).browsers.create()

    assert len(cloud.running()) == made
