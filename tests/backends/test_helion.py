import importlib.util

import pytest

pytestmark = pytest.mark.skipif(importlib.util.find_spec("helion") is None, reason="needs Helion")

KERNEL = """
import helion
import helion.language as hl

@helion.kernel({settings})
def centred(x):
    out = torch.empty_like(x)
    for rows, cols in hl.tile(x.size()):
        tile = x[rows, cols]
        out[rows, cols] = tile - tile.sum(1, keepdim=True) / x.size(1)
    return out
"""


def judged(check, files, settings, probes):
    problem = files.problem("x - x.mean(1, keepdim=True)", "torch.randn(8, 32)")
    return check(problem, files.candidate("centred(x)", top=KERNEL.format(settings=settings)), probes=probes)


def test_the_default_configuration_is_interpreted_and_the_search_is_unchecked(check, files):
    result = judged(check, files, "", ("memory", "work", "autotune"))
    assert (result.verdict, result.interpreted) == ("pass", True)
    assert [each.probe for each in result.unchecked if each.probe] == ["autotune"]
    assert "_helion_centred" in next(probe.summary for probe in result.probes if probe.probe == "work")


def test_each_listed_configuration_is_judged(check, files):
    result = judged(check, files, "configs=[helion.Config(block_sizes=[8, n]) for n in (32, 16)]", ("autotune",))
    assert [(found.verdict, found.case) for found in result.findings] == [("wrong", "autotune/1")]
