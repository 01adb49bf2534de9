"""Settings of the documentation site. bin/docs builds it."""

project = "django_jobs"
extensions = ["myst_parser"]
myst_heading_anchors = 4  # The pages link to each other's headings as they do on a code host.
nitpicky = True

html_theme = "furo"
html_title = project
html_show_copyright = False
