"""The manual as a site. The source folder is the repository's root, so that links work in both places."""

project = "lsqkit"
copyright = "The lsqkit maintainers"
extensions = ["myst_nb", "sphinx_external_toc"]
include_patterns = ["*.md", "docs/**.md", "examples/README.md", "examples/*.ipynb"]
external_toc_path = "docs/contents.yml"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
# The notebook is stored with its outputs.
nb_execution_mode = "off"
# Straight quotes and two dashes are part of what users type.
smartquotes = False

html_theme = "furo"
html_title = "lsqkit"
html_copy_source = False
