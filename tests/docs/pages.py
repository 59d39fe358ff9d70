"""Reads the code blocks, links and headings of the README and docs."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^```(.*)\n((?:.*\n)*?)```$", re.MULTILINE)


class Block(NamedTuple):
    line: int
    language: str
    words: dict
    code: str


def blocks_of(page):
    text = page.read_text()
    for match in FENCE.finditer(text):
        language, *words = match[1].split() or [""]
        yield Block(
            text.count("\n", 0, match.start()) + 1, language, dict(w.partition("=")[::2] for w in words), match[2]
        )


def links_of(page):
    return re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCE.sub("", page.read_text()))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
