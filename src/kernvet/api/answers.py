"""Takes the code out of a model's answer."""

import ast
import re

from markdown_it import MarkdownIt

LONGEST = 2**20  # characters: a longer text is taken as it is
LANGUAGES = ("", "python", "py", "python3", "json")
MARKS = ("class ModelNew", "def custom_kernel")
# Markdown sees a fence only on a line of its own, and would take a draft for the answer if the last one shares a line.
BEFORE_A_BREAK = re.compile(
    r"""
    </?\w+>[ \t]*(?=```)  # </think>```python
    | ^[ \t]*```+(?=[ \t]*</?\w+>)  # ```</answer>
    | ^[^#"`\n]*:[ \t]*(?=```\w+[ \t\r]*$)  # Here it is: ```python, unless in a comment or a string
    """,
    re.MULTILINE | re.VERBOSE,
)


def unfenced(text: str) -> str:
    """Of a text that is not Python as it stands, the last fenced block with a candidate, or else the last of code.

    A block ends with a newline, so that it cannot be taken for a path.
    """
    if len(text) > LONGEST or not ("```" in text or "~~~" in text) or _is_python(text):
        return text
    tokens = MarkdownIt().disable(["html_block", "inline"]).parse(BEFORE_A_BREAK.sub("\\g<0>\n", text))
    fences = (token for token in tokens if token.type == "fence")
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
