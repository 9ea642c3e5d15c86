"""Builds the manual and the API reference into site/. `make docs` runs it.

The pages are written to be read in the repository, so they link to files outside docs/. They are therefore copied to
build/docs first, with the README as the home page, and a page for each other file that they link to. A line
`<!-- exports from: graphs state -->` stands for the names that `stepgraph` exports from those of its subpackages.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
STAGE = ROOT / "build/docs"
CODE_OR_LINK = re.compile(r"^```.*?^```|`[^`\n]*`|\]\((?!\w+:)(?P<file>[^)#]+)", re.DOTALL | re.MULTILINE)
EXPORTS = re.compile(r"^<!-- exports from: (.*) -->$", re.MULTILINE)


def staged(file: Path) -> Path:
    """Where a file of the repository is in the site's source."""
    if file == ROOT / "README.md":
        return STAGE / "index.md"
    if file.is_relative_to(DOCS):
        return STAGE / file.relative_to(DOCS)
    page = STAGE / "files" / file.relative_to(ROOT)
    return page if file.suffix == ".md" else page.with_name(f"{page.name}.md")


def with_site_links(page: Path, linked: list[Path]) -> str:
    """A page's text with links that lead to the staged files. Their originals are added to `linked`."""

    def relink(match: re.Match[str]) -> str:
        if match["file"] is None:
            return match[0]
        target = (page.parent / match["file"]).resolve()
        linked.append(target)
        return "](" + Path(os.path.relpath(staged(target), staged(page).parent)).as_posix()

    return CODE_OR_LINK.sub(relink, page.read_text("utf-8"))


def exports_by_subpackage() -> dict[str, list[str]]:
    """The names that `stepgraph` exports, but for the errors, whose page lists their own module."""
    package = griffe.load("stepgraph", search_paths=[ROOT])
    found: dict[str, list[str]] = {}
    for name in package.exports:
        found.setdefault(package[name].final_target.path.split(".")[1], []).append(name)
    del found["errors"]
    return found


def with_exports(text: str, unplaced: dict[str, list[str]]) -> str:
    """A page's text with the reference entries that it asks for, which are taken out of `unplaced`."""

    def entries(match: re.Match[str]) -> str:
        names = sorted((name for subpackage in match[1].split() for name in unplaced.pop(subpackage)), key=str.lower)
        return "\n".join(f"::: stepgraph.{name}\n    options: {{show_root_full_path: false}}\n" for name in names)

    return EXPORTS.sub(entries, text)


def listing(file: Path) -> str:
    """A page that shows a source file. For a folder or a notebook, it says where to find it."""
    name = file.relative_to(ROOT).as_posix()
    if file.is_dir() or file.suffix == ".ipynb":
        return f"# {name}\n\nOpen `{name}` in the repository.\n"
    return f"# {name}\n\n`````{file.suffix.lstrip('.')}\n{file.read_text('utf-8')}`````\n"


def stage() -> None:
    shutil.rmtree(STAGE, ignore_errors=True)
    unplaced = exports_by_subpackage()
    waiting = [ROOT / "README.md", *DOCS.rglob("*.md")]
    while waiting:
        file = waiting.pop()
        copy = staged(file)
        if copy.exists():
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix == ".md":
            copy.write_text(with_exports(with_site_links(file, waiting), unplaced), "utf-8")
        elif file.is_relative_to(DOCS):
            shutil.copy(file, copy)
        else:
            copy.write_text(listing(file), "utf-8")
    if unplaced:
        sys.exit(f"No page in docs/api has an 'exports from' line for these subpackages: {unplaced}")


if __name__ == "__main__":
    stage()
    sys.exit(subprocess.call([sys.executable, "-m", "zensical", "build", "--strict", "--clean"], cwd=ROOT))
