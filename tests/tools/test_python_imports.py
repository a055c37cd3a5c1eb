"""import-linter orders the packages. These tests cover the imports within each one."""

import graphlib

import grimp
import pytest


@pytest.fixture(scope="module")
def graph():
    """Includes imports inside functions, and those only for type checking."""
    return grimp.build_graph("lowtide", cache_dir=None)


def test_no_modules_import_each_other(graph):
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    del imports["lowtide"]
    graphlib.TopologicalSorter(imports).prepare()  # Raises CycleError, which names the modules.


def test_no_module_uses_the_public_names_of_the_top_level(graph):
    """That would get around the layers. grimp also counts the extension as the top level."""
    lines = [
        found["line_contents"]
        for name in graph.find_modules_that_directly_import("lowtide")
        for found in graph.get_import_details(importer=name, imported="lowtide")
    ]
    assert [line for line in lines if "_core" not in line] == []
