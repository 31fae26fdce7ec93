import re

import pytest


@pytest.mark.parametrize("page", ["python.md", "contracts.md"])
def test_the_examples_run(root, page):
    blocks = re.findall(r"```python\n(.*?)```", (root / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    exec("import torch\ntorch.manual_seed(0)\n" + "\n".join(blocks), {"__name__": "example"})
