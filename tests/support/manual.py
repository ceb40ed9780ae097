"""The code blocks of the manual."""

import re

from tests.support import ROOT

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def fenced(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [text for found, text in fenced(page) if found == language]
