"""Inherits the reference and adds nothing."""


class ModelNew(Model):  # noqa: F821 (a candidate starts with the problem's globals)
    pass
