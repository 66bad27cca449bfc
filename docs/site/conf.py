"""Sphinx's settings for `make docs`. The pages are plain Markdown, and the hooks below add what only the site has."""

import re
import shutil
from pathlib import Path

from docutils import nodes
from sphinx.addnodes import download_reference, pending_xref
from sphinx.application import Sphinx

ROOT = Path(__file__).parents[2]
HEADERS = re.findall(r'#include "raddle/(.*)"', (ROOT / "include/raddle/raddle.hpp").read_text())

project = html_title = "raddle"
extensions = ["autoapi.extension", "breathe", "myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**"]
exclude_patterns = [".*", "build*"]
default_role = "literal"
smartquotes_action = "D"  # dashes only, so that quoted values can be copied
myst_heading_anchors = 3
suppress_warnings = [
    "autoapi.python_import_resolution",  # of the compiled module
    "duplicate_declaration.cpp",  # of the namespace, by each header
    "misc.highlighting_failure",  # of CSV and CUDA
]

autoapi_dirs = [str(ROOT / "python/raddle")]
autoapi_file_patterns = ["*.py"]
autoapi_generate_api_docs = False
add_module_names = False
python_use_unqualified_type_names = True
maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

breathe_default_project = "raddle"
breathe_projects_source = {"raddle": (str(ROOT / "include/raddle"), HEADERS)}
breathe_default_members = ("members", "undoc-members")
breathe_doxygen_config_options = {"EXCLUDE_SYMBOLS": "raddle::detail raddle::detail::*", "EXTRACT_ALL": "YES"}

html_theme = "furo"
html_static_path = html_css_files = ["wide.css"]
html_show_copyright = html_copy_source = False


def add_contents(app: Sphinx, page: str, source: list[str]) -> None:
    """The README's table gives the order of the pages, and raddle.hpp gives the headers."""
    if page == root_doc:
        pages = re.findall(r"^\| \[.*\]\((.*\.md)\)", source[0], re.MULTILINE)
        source[0] += "\n```{toctree}\n:hidden:\n" + "\n".join(pages) + "\n```\n"
    elif page == "docs/reference":
        contents = "```{toctree}\n:glob:\n:maxdepth: 1\nsite/*\n```\n\n"
        source[0] = source[0].replace("## Glossary", contents + "## Glossary")
    elif page == "docs/site/cpp":
        source[0] += "".join(f"\n{name}\n{'-' * len(name)}\n\n.. autodoxygenfile:: {name}\n" for name in HEADERS)


def link(app: Sphinx, tree: nodes.document) -> None:
    """Links a full name, such as `raddle.torch.matmul` or `raddle::gemm`, to the reference, which must have it."""
    for name in list(tree.findall(nodes.literal)):
        python = re.fullmatch(r"raddle\.(torch|jax|transformers)\.\w+", name.astext())
        cpp = re.fullmatch(r"raddle::(?!detail|device|raddle)\w+", name.astext())
        if (python or cpp) and not isinstance(name.parent, pending_xref | nodes.reference):
            domain, kind = ("py", "obj") if python else ("cpp", "any")
            target = {"refdomain": domain, "reftype": kind, "reftarget": name.astext()}
            name.replace_self(pending_xref("", name.deepcopy(), refwarn=True, refexplicit=True, **target))


def unlink(app: Sphinx, tree: nodes.document) -> None:
    """Sphinx copies the source files that a page links to. It cannot do that for a folder, or from a heading."""
    for each in [*tree.findall(pending_xref), *tree.findall(download_reference)]:
        is_folder = each["reftype"] == "myst" and (Path(tree["source"]).parent / each["reftarget"]).is_dir()
        if is_folder or isinstance(each.parent, nodes.title):
            each.replace_self(each.children)


def add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_contents)
    app.connect("doctree-read", link)
    app.connect("doctree-read", unlink, priority=0)  # before the headings are copied into the table of contents
    app.connect("build-finished", add_index)
