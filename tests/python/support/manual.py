"""What the pages under docs/ say, for the tests that hold them to the program."""

import re

from support.paths import ROOT

PAGES = sorted((ROOT / "docs").glob("*.md"))


def flag_tables(without=None):
    """The rows of every table of flags, each of which stands on the page of its topic."""
    text = "\n".join(page.read_text() for page in PAGES if page.name != without)
    return "".join(re.findall(r"^\| flag \| default \| meaning \|\n((?:\|.*\n)+)", text, re.M))
