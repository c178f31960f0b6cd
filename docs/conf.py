"""Sphinx's settings. `make docs` builds the site.

The source folder is the whole repository, so the links that work between the Markdown files work
on the site too. The README is the front page.
"""

import re

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml

import karush

project = html_title = "karush"
release = karush.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]

root_doc = "README"
include_patterns = ["*.md", "benchmarks/README.md", "docs/*.md", "docs/*.rst", "docs/generated/*"]
exclude_patterns = [".*", "site"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

default_role = "py:obj"
autodoc_default_options = {"members": True, "inherited-members": "str,BaseException,tuple"}
autodoc_typehints = "none"
templates_path = ["docs/theme"]
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path, html_css_files = ["theme/manual.css"], ["manual.css"]
html_show_copyright = html_copy_source = False
html_math_renderer = "mathml"


def add_contents(app, name, source):
    """Make the site's menu from the README's tables of pages, one section for each table."""
    if name == root_doc:
        docs = source[0].partition("\n## Docs\n")[2]
        for caption, rows in re.findall(r"^\| ([^|]+) \|.*\n\|-.*\n((?:\|.*\n)+)", docs, re.M):
            pages = re.findall(r"^\| \[(.*?)\]\((.*?)\)", rows, re.M)
            entries = "".join(f"{title.replace('`', '')} <{path}>\n" for title, path in pages)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def escape_bars(app, what, name, obj, options, lines):
    """In a docstring, |w| is a norm and not reStructuredText's substitution."""
    lines[:] = [line.replace("|", r"\|") for line in lines]


def skip_borrowed(app, what, name, obj, skip, options):
    """Leave scikit-learn's own methods to its manual, which their docstrings refer to."""
    return True if str(getattr(obj, "__module__", "")).startswith("sklearn") else None


def write_mathml(translator, node):
    """Browsers draw MathML themselves, so the site needs no network."""
    translator.body.append(tex2mathml(node.astext(), as_block=isinstance(node, nodes.math_block)))
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    app.connect("source-read", add_contents)
    app.connect("autodoc-process-docstring", escape_bars, priority=400)
    app.connect("autodoc-skip-member", skip_borrowed)
