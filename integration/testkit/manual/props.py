"""What blocks take for granted. Each is provided when a block's text matches its pattern."""

import os
import re
import socket
import sys
from collections.abc import Callable
from pathlib import Path

from testkit.browsers import plain_profile
from testkit.cloud import API_KEY
from testkit.cloud.deployments import record_line
from testkit.endpoint import Endpoint
from testkit.manual.blocks import REPOSITORY, all_blocks
from testkit.manual.stage import Stage
from testkit.process import run
from testkit.session import storage_state
from testkit.site.server import Response, Server

Prop = Callable[[Stage], None]

_PROPS: dict[str, Prop] = {}


def provide(stage: Stage, text: str) -> None:
    if not re.search(r'create acme|create_session\("acme"', text):
        stage.sign_in()
    for pattern, prop in _PROPS.items():
        if re.search(pattern, text):
            prop(stage)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _when(pattern: str) -> Callable[[Prop], Prop]:
    return lambda prop: _PROPS.setdefault(pattern, prop)


def _block_text(page: str, text: str) -> str:
    return next(block.text for block in all_blocks() if block.matches((page, text)))


@_when(r"state\.json|header\.txt")
def _files_to_import(stage: Stage) -> None:
    stage.write("state.json", storage_state(account=stage.account).decode())
    stage.write("header.txt", f"Cookie: account={stage.account}")


@_when(r"--version 3")
def _more_versions(stage: Stage) -> None:
    for _ in range(2):
        stage.session.load(storage_state(account=stage.account))


@_when(r"script\.py")
def _the_readmes_script(stage: Stage) -> None:
    stage.write("script.py", _block_text("README.md", "# script.py"))


@_when(r"sign_in\.py")
def _a_sign_in_script(stage: Stage) -> None:
    stage.write("sign_in.py", (REPOSITORY / "examples/sign_in.py").read_text())
    stage.env["SITE_URL"] = stage.site.url()


@_when(r"run\.toml|fetch\.py")
def _a_run(stage: Stage) -> None:
    stage.write("run.toml", _block_text("runs.md", "[[steps]]"))
    stage.write("fetch.py", "open('/work/out/invoices.txt', 'w').write('fetched')")
    stage.write("summarise.py", "print(open('/work/out/invoices.txt').read())")
    stage.env["MODEL_API_KEY"] = "unused"


@_when(r"proxy-url\.txt")
def _a_proxy_url(stage: Stage) -> None:
    stage.write("proxy-url.txt", f"http://user:password@127.0.0.1:{stage.site.port}")


@_when(r"api-key\.txt")
def _a_provider_key(stage: Stage) -> None:
    stage.write("api-key.txt", API_KEY)


@_when(r"adopt DIR")
def _a_record_to_adopt(stage: Stage) -> None:
    stage.cloud.cdp.real = False
    (stage.folder / "DIR").mkdir()
    stage.write("DIR/bu.remote-id", record_line(None, stage.cloud.add_browser("browser-use").id))
    stage.replacements["adopt DIR$"] = "adopt DIR --yes"  # The reader would answer its question.


@_when(r"token revoke ID")
def _a_token_to_revoke(stage: Stage) -> None:
    token = stage.server.cli.json("token", "create", "old", "--role", "borrower")
    stage.replacements["revoke ID"] = f"revoke {token['id']}"


@_when(r"localhost:9222")
def _a_running_browser(stage: Stage) -> None:
    port = free_port()
    profile = plain_profile(stage.folder / "profile", f"--remote-debugging-port={port}")
    page = stage.cleanup.enter_context(profile).new_page()
    page.goto(stage.site.url("/set", cookie=f"account={stage.account}"))
    stage.replacements["localhost:9222"] = f"127.0.0.1:{port}"


@_when(r"wss://harness\.example\.com:7462/")
def _the_cdp_endpoint(stage: Stage) -> None:
    endpoint = Endpoint.of(stage.server)
    stage.env["BORROWSER_TOKEN"] = endpoint.token
    stage.replacements[r"wss://harness\.example\.com:7462"] = endpoint.address


@_when(r"harness\.example\.com:7461")
def _a_remote_server(stage: Stage) -> None:
    operator = stage.server.new_token("--role", "operator")
    stage.env["BORROWSER_TOKEN"] = operator.env["BORROWSER_TOKEN"]
    stage.replacements[r"https://harness\.example\.com:7461"] = stage.server.url
    stage.replacements[r"harness\.example\.com:7461"] = stage.server.url.removeprefix("http://")


@_when(r"hooks\.example")
def _a_webhook_receiver(stage: Stage) -> None:
    receiver = Server(0, lambda _: Response())
    stage.cleanup.callback(receiver.close)
    stage.replacements[r"https://hooks\.example"] = f"http://127.0.0.1:{receiver.server_port}"


@_when(r"grpcurl")
def _grpcurl(stage: Stage) -> None:
    stage.add_command("grpcurl", f'exec "{Path(sys.prefix, "bin/grpcurl")}" -plaintext "$@"')


@_when(r"examples/go")
def _a_go_toolchain(stage: Stage) -> None:
    stage.env["PATH"] += os.pathsep + os.environ["PATH"]
    stage.env["GOCACHE"] = run("go", "env", "GOCACHE").ok().stdout.strip()
    stage.replacements["^examples/"] = f"{REPOSITORY}/examples/"


@_when(r"bwrap ")
def _bubblewrap(stage: Stage) -> None:
    stage.allow("bwrap", "true")
