"""The Python client, set up as a `borrowser` command is."""

import os
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

from borrowser import AsyncClient, Client

from testkit.cli import Cli, binary

C = TypeVar("C", Client, AsyncClient)


def client_of(cli: Cli, kind: type[C], **settings: Any) -> C:
    with patch.dict(os.environ, cli.env, clear=True):
        return kind(**settings)


def user_environment(cli: Cli, *programs: Path) -> dict[str, str]:
    """The command's environment, with the command itself and these folders on PATH."""
    folders = [*programs, binary("borrowser").parent, cli.env["PATH"]]
    return cli.env | {"PATH": os.pathsep.join(map(str, folders))}
