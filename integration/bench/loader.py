"""The Go program in load/, built when it is first needed."""

import functools
import json
import os
import subprocess
from pathlib import Path
from typing import Any

from bench.servers import REPOSITORY

CACHE = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "bench"


@functools.cache
def _program() -> Path:
    subprocess.run([Path(__file__).parent / "load/build.sh", CACHE], check=True)
    return CACHE / "load"


def load_argv(command: str, **flags: object) -> list[str]:
    return [str(_program()), *(f"-{name}={value}" for name, value in flags.items()), command]


def load(command: str, env: dict[str, str] | None = None, **flags: object) -> Any:
    """With no time limit: making 100,000 sessions can take minutes."""
    return json.loads(subprocess.check_output(load_argv(command, **flags), env=env))
