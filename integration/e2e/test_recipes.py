"""The recipes in examples/recipes, and Playwright MCP, as a user runs them."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from testkit.endpoint import Endpoint
from testkit.process import run
from testkit.session import Session
from testkit.site.server import Response, Server

RECIPES = Path(__file__).parents[2] / "examples/recipes"

# Without these, browser-use calls its makers' servers.
OFFLINE = {
    "ANONYMIZED_TELEMETRY": "false",
    "BROWSER_USE_CLOUD_SYNC": "false",
    "BROWSER_USE_VERSION_CHECK": "false",
    "BROWSER_USE_DISABLE_EXTENSIONS": "true",
    "BROWSER_USE_CALCULATE_COST": "false",
}


@pytest.fixture(scope="module")
def endpoint(embedded):
    return Endpoint.of(embedded)


@pytest.fixture
def session(cli, site):
    """Strict, because browser-use has the browser fetch its logo."""
    return Session.signed_in(cli, site, "--strict-hosts")


@pytest.fixture
def env(endpoint, session, tmp_path):
    url = endpoint.url(session.name, persist="true")
    own = {"CDP_ENDPOINT": url, "BORROWSER_TOKEN": endpoint.token, "HOME": str(tmp_path)}
    return {"PATH": session.cli.env["PATH"], "TMPDIR": str(tmp_path)} | own


def assert_one_write_back(session):
    # A writer that discards: it waits for the lock, and so for the write-back.
    session.run("borrow", "--persist", "--", "/absent")
    assert session.state() == ("ready", 2)


def test_playwright(env, session, site):
    done = run(sys.executable, RECIPES / "playwright_endpoint.py", site.url(), env=env)
    assert "Signed in" in done.ok().stdout
    assert_one_write_back(session)


def test_browser_use(env, session, site):
    def model(request):
        """Speaks OpenAI's API. It opens the site, and reports what the page then says."""
        asked = json.loads(request.body)
        if "verdict" in asked["response_format"]["json_schema"]["schema"]["properties"]:
            answer = {"verdict": True}
        else:
            prompt = json.dumps(asked["messages"][-1])
            seen = [text for text in ("Signed in", "Signed out") if text in prompt]
            done = {"done": {"text": f"it says: {seen}", "success": True}}
            answer = dict.fromkeys(["evaluation_previous_goal", "memory", "next_goal"], "-")
            answer["action"] = [done if seen else {"navigate": {"url": site.url()}}]
        message = {"role": "assistant", "content": json.dumps(answer)}
        reply = {"choices": [{"index": 0, "finish_reason": "stop", "message": message}]}
        return Response(json.dumps(reply).encode(), "application/json")

    python = Path(sys.prefix, "browser-use/bin/python")
    with closing(Server(0, model)) as server:
        api = {"OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}", "OPENAI_API_KEY": "-"}
        done = run(python, RECIPES / "browser_use_agent.py", "Read it", env=env | api | OFFLINE)
    assert "it says: ['Signed in']" in done.ok().stdout
    assert_one_write_back(session)


def test_playwright_mcp(env, session, site, tmp_path):
    command = [sys.executable, "-m", "playwright", "mcp", "--cdp-endpoint", env["CDP_ENDPOINT"]]
    command += ["--cdp-header", f"Authorization: Bearer {env['BORROWSER_TOKEN']}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=env, cwd=tmp_path, **pipes) as server:

        def ask(method, **params):
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(request), file=server.stdin, flush=True)
            return next(r for r in map(json.loads, server.stdout) if r.get("id") == method)

        client = {"name": "test", "version": "1"}
        ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        ask("tools/call", name="browser_navigate", arguments={"url": site.url()})
        assert "Signed in" in str(ask("tools/call", name="browser_snapshot", arguments={}))
    assert_one_write_back(session)
