"""The manual's Python runs, its links lead somewhere, and its notebooks execute."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
BLOCK = re.compile(r"(<!-- not run -->\n)?^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


def named(path):
    return path.relative_to(ROOT).as_posix().removeprefix("docs/")


def blocks(page):
    return BLOCK.findall(page.read_text("utf-8"))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=named)
def test_a_pages_python_runs_and_prints_what_the_page_shows(page, tmp_path):
    for _, code, _ in blocks(page):
        compile(code, page.name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    run = [(code, shown) for skipped, code, shown in blocks(page) if not skipped]
    (tmp_path / "page.py").write_text("\n".join(code for code, _ in run), "utf-8")
    done = subprocess.run(
        [sys.executable, "-X", "utf8", "page.py"], cwd=tmp_path, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    for _, shown in run:
        assert shown in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_a_pages_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    for readme in ROOT.glob("README*.md"):
        text = readme.read_text("utf-8")
        pages = [*ROOT.glob("docs/*.md"), *ROOT.glob("docs/recipes/*.md")]
        assert [named(page) for page in pages if f"(docs/{named(page)})" not in text] == []


def test_the_sites_navigation_has_every_page():
    listed = re.findall(r"^ +- (\S+\.md)$", (ROOT / "mkdocs.yml").read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md"))


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=named)
def test_a_notebook_runs_and_is_kept_with_its_pictures(path, tmp_path):
    def pictures(notebook):
        return sum(
            "image/svg+xml" in output.get("data", ()) for cell in notebook.cells for output in cell.get("outputs", ())
        )

    notebook = nbformat.read(path, as_version=4)
    kept = pictures(notebook)
    NotebookClient(notebook, timeout=100, resources={"metadata": {"path": tmp_path}}).execute()
    assert pictures(notebook) == kept > 0
