"""The Python client, set up as a `borrowser` command is."""

import asyncio
import os
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

from borrowser import AsyncClient, Client, v1

from testkit.cli import Cli, binary

C = TypeVar("C", Client, AsyncClient)


def client_of(cli: Cli, kind: type[C], **settings: Any) -> C:
    with patch.dict(os.environ, cli.env, clear=True):
        return kind(**settings)


def user_environment(cli: Cli, *programs: Path) -> dict[str, str]:
    """The command's environment, with the command itself and these folders on PATH."""
    folders = [*programs, binary("borrowser").parent, cli.env["PATH"]]
    return cli.env | {"PATH": os.pathsep.join(map(str, folders))}


_Result = TypeVar("_Result")


def run_async(coroutine: Coroutine[Any, Any, _Result]) -> _Result:
    """Playwright's sync API may be occupying this thread's event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


def shell_step(code: str, **fields: Any) -> v1.RunStep:
    return v1.RunStep(name="only", script=["sh", "-ec", code], **fields)
