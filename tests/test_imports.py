"""No module imports itself by way of others, not even for its annotations."""

import grimp
import pytest


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("kernvet", cache_dir=None)


@pytest.mark.parametrize("package", ["cli", "pytest_plugin", "records", "reports"])
def test_there_is_no_import_cycle(graph, package):
    modules = {f"kernvet.{package}", *graph.find_descendants(f"kernvet.{package}")}
    imports = ((module, other) for module in modules for other in graph.find_modules_directly_imported_by(module))
    assert [(module, other) for module, other in imports if module == other or graph.chain_exists(other, module)] == []
