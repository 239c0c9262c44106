"""Every link in the docs, and every page that the source names, leads somewhere."""

import re

import pytest

from support.manual import PAGES
from support.paths import ROOT

DOCUMENTS = [ROOT / "README.md", ROOT / "CHANGELOG.md", *PAGES]
FOLDERS = ["bench", "examples", "include", "packaging", "scripts", "src", "tests", "web"]
FOLDER = f"(?:{'|'.join(FOLDERS)})"


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.M | re.S)


def anchors(path):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(document, link):
    name, _, anchor = link.partition("#")
    target = document.parent / name if name else document
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("document", DOCUMENTS, ids=lambda path: path.name)
def test_links_and_paths_resolve(document):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(document))
    assert links
    assert [link for link in links if not resolves(document, link)] == []
    # A path with a word in capitals, such as src/NAME/, is a pattern.
    paths = re.findall(rf"(?<![\w/.-]){FOLDER}/[\w/.-]*[\w/]", document.read_text())
    assert [p for p in paths if not (ROOT / p).exists() and not re.search(r"[A-Z]{2}", p)] == []


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES if f"(docs/{page.name})" not in readme] == []


def test_pages_that_the_source_names_exist():
    files = [ROOT / name for name in ("Makefile", "CMakeLists.txt", ".ci/run")]
    files += [path for name in FOLDERS for path in (ROOT / name).rglob("*") if path.is_file()]
    named = {
        (str(path.relative_to(ROOT)), link.decode())
        for path in files
        if "__pycache__" not in path.parts
        for link in re.findall(rb"\bdocs/([\w-]+\.md(?:#[\w-]+)?)", path.read_bytes())
    }
    openapi = ROOT / "docs/openapi.json"
    named |= {(openapi.name, link) for link in re.findall(r"[\w-]+\.md", openapi.read_text())}
    assert len(named) > 20
    assert [(file, link) for file, link in sorted(named) if not resolves(openapi, link)] == []
