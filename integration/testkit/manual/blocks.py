"""The manual's fenced blocks."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]

_FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self) -> str:
        return f"{self.page}:{self.line}"

    def matches(self, key: tuple[str, str]) -> bool:
        """A key is a page's name, and some text of the block."""
        return key[0] == self.page and key[1] in self.text


def all_blocks() -> list[Block]:
    blocks = []
    for page in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]:
        text = page.read_text()
        if "```" in _FENCED.sub("", text):
            raise ValueError(f"{page} has a fence that is not closed, or has more than a language")
        for found in _FENCED.finditer(text):
            line = text.count("\n", 0, found.start()) + 1
            blocks.append(Block(page.name, line, found[2], textwrap.dedent(found[3])))
    return blocks
