"""A failing case as a folder that stands alone."""
