"""What can be checked of a block without running it."""

import ast
import functools
import json
import re
import shlex
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

import playwright
import yaml

from testkit.cli import binary, clean_environment
from testkit.manual.blocks import REPOSITORY, Block
from testkit.process import run

_PROGRAMS = ("borrowser", "vault-svc", "harness-svc")
_NODE = Path(playwright.__file__).parent / "driver/node"
# What may stand before a command: variables, and the ways to run it in a container.
_PREFIX = re.compile(
    r"(\w+=\S* )*(sudo |docker compose (run|exec) (-\S+ )*\S+ |kubectl .* exec .* -- )?"
)


def check(block: Block) -> None:
    match block.language:
        case "sh":
            run("bash", "-n", stdin=block.text.encode()).ok()
            for words in _commands(block.text):
                _check_command(words)
        case "python":
            ast.parse(block.text)
        case "js":
            run(_NODE, "--input-type=module", "--check", stdin=block.text.encode()).ok()
        case "json":
            json.loads(block.text)
        case "toml":
            tomllib.loads(block.text)
        case "yaml":
            list(yaml.safe_load_all(block.text))
        case "proto":
            _check_proto(block.text)
        case "" | "text" | "powershell":
            pass  # There is no parser for these here.
        case other:
            raise AssertionError(f"there is no check for {other!r}; add one to {__file__}")


def _commands(script: str) -> Iterator[list[str]]:
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words: list[str] = []
        for word in [*lexer, ";"]:
            if not (word and set(word) <= set(lexer.punctuation_chars)):
                words.append(word)
            elif words:
                starts = range(len(words))
                prefixes = ["".join(f"{each} " for each in words[:start]) for start in starts]
                yield words[max(start for start in starts if _PREFIX.fullmatch(prefixes[start])) :]
                words = []


def _check_command(words: list[str]) -> None:
    match words:
        case [program, *_] if program in _PROGRAMS:
            _check_flags(words[: words.index("--")] if "--" in words else words)
        case ["make", target, *_]:
            makefile = (REPOSITORY / "Makefile").read_text()
            assert re.search(f"^{target}:", makefile, re.MULTILINE), f"make has no {target}"
        case ["cargo", "install", *_] if "--path" in words:
            crate = words[words.index("--path") + 1]
            assert (REPOSITORY / crate / "Cargo.toml").exists(), f"{crate} is not a crate"


def _check_flags(words: list[str]) -> None:
    command = words[:1]
    for word in words[1:]:
        usage = _help(*command)
        if word.startswith("-") and word != "-":
            flag = re.escape(word.partition("=")[0])
            listed = re.search(rf"^ +(-\w, )?{flag}(?![\w-])", usage, re.MULTILINE)
            assert listed, f"`{' '.join(command)}` has no flag {word}"
        elif re.search(rf"^  {re.escape(word)}\s", usage.partition("Commands:")[2], re.MULTILINE):
            command.append(word)
    # A word that names no subcommand leaves one wanting.
    assert "<COMMAND>" not in _usage_line(command) or {"--help", "--version"} & set(words), (
        f"`{' '.join(words)}` names no command"
    )


def _usage_line(command: list[str]) -> str:
    usage = _help(*command)
    return usage.partition("Usage:")[2].splitlines()[0] if "Commands:" in usage else ""


@functools.cache
def _help(program: str, *subcommands: str) -> str:
    return run(binary(program), *subcommands, "--help", env=clean_environment()).ok().stdout


def _check_proto(messages: str) -> None:
    protos = REPOSITORY / "proto"
    imports = [f'import "{path.relative_to(protos)}";' for path in protos.rglob("*.proto")]
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "block.proto")
        source.write_text("\n".join(['syntax = "proto3";', *imports, messages]))
        run("protoc", f"-I{folder}", f"-I{protos}", f"-o{folder}/out", source).ok()
