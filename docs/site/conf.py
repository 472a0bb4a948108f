"""Sphinx's settings for `make docs`. The source folder is the repository's root.

MyST reads the Markdown pages. The API reference is generated in docs/reference, which git ignores:
from the built packages by python_pages.py, and from the headers by Doxygen and Breathe.
"""

import gc
import shutil
import subprocess
import sys
from pathlib import Path

from sphinx.application import Sphinx

import upslope

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT / "docs/reference"
sys.path += [str(ROOT / "docs/site"), str(ROOT / "scripts")]
gc.disable()  # Sphinx builds millions of nodes, which the collector would scan again and again

project = "Upslope"
extensions = ["breathe", "myst_parser"]
root_doc = "README"
include_patterns = ["README*.md", "docs/**.md"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 3
highlight_language = "none"
smartquotes = False

html_theme = "furo"
html_title = f"Upslope {upslope.__version__}"
html_static_path = html_css_files = ["style.css"]
html_extra_path = ["index.html"]
html_copy_source = html_show_copyright = html_show_sphinx = False
add_module_names = False
maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

breathe_projects = {"upslope": str(REFERENCE / "xml")}
breathe_default_project = "upslope"
breathe_show_define_initializer = breathe_show_enumvalue_initializer = True
breathe_show_include = False
suppress_warnings = ["duplicate_declaration.cpp"]  # each header declares the namespace again


def write_reference() -> None:
    from python_pages import python_pages

    pages = {f"python/{module}": text for module, text in python_pages()}
    for header in (ROOT / "include").rglob("*.h"):
        name = header.relative_to(ROOT / "include")
        pages[f"include/{name}"] = f"# {name}\n\n```{{doxygenfile}} {header.name}\n```\n"
    shutil.rmtree(REFERENCE, ignore_errors=True)
    for page, text in pages.items():
        (REFERENCE / page).parent.mkdir(parents=True, exist_ok=True)
        (REFERENCE / f"{page}.md").write_text(text)
    subprocess.run(["doxygen", "docs/site/Doxyfile"], cwd=ROOT, check=True)


def add_sidebar(app: Sphinx, page: str, source: list[str]) -> None:
    """Sphinx wants the list of pages in the README, where it would not read as plain Markdown."""
    if page == root_doc:
        source[0] += f"\n```{{eval-rst}}\n{(ROOT / 'docs/site/sidebar.rst').read_text()}```\n"


def setup(app: Sphinx) -> None:
    write_reference()
    app.connect("source-read", add_sidebar)
