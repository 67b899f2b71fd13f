"""The manual's pages and their code blocks. CONTRIBUTING.md describes the markers."""

import re
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    path for pattern in ("*.md", "docs/**/*.md", "examples/*.md", "models/*/*.md") for path in ROOT.glob(pattern)
)
CODE_BLOCK = re.compile(
    r"^(?: *<!-- (?:not run: (?P<skip_reason>[^\n]+)|file: (?P<file_name>\S+)) -->\n)?"
    r" *```(?P<language>\w+)\n(?P<source>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class CodeBlock:
    language: str
    source: str
    skip_reason: str | None
    file_name: str | None


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def read_code_blocks(page):
    matches = CODE_BLOCK.finditer(page.read_text(encoding="utf-8"))
    return [CodeBlock(**match.groupdict() | {"source": dedent(match["source"])}) for match in matches]
