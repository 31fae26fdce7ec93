"""Takes the code out of a model's answer."""

import ast

from markdown_it import MarkdownIt

LONGEST = 2**20  # characters: a longer text is taken as it is
LANGUAGES = ("", "python", "py", "python3", "json")
MARKS = ("class ModelNew", "def custom_kernel")


def unfenced(text: str) -> str:
    """Of a text that is not Python as it stands, the last fenced block with a candidate, or else the last of code.

    A block ends with a newline, so that it cannot be taken for a path.
    """
    if len(text) > LONGEST or not ("```" in text or "~~~" in text) or _is_python(text):
        return text
    fences = (token for token in MarkdownIt().disable(["html_block", "inline"]).parse(text) if token.type == "fence")
    blocks = [
        fence.content.removesuffix("\n") + "\n"
        for fence in fences
        if fence.info.strip().partition(" ")[0].lower() in LANGUAGES
    ]
    return ([block for block in blocks if any(mark in block for mark in MARKS)] or blocks or [text])[-1]


def _is_python(text: str) -> bool:
    try:
        ast.parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
