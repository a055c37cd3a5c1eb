"""A program that was written against the last release keeps working."""

import importlib.util
from pathlib import Path

from surface import surface


def test_nothing_that_was_released_is_gone():
    released = Path(__file__).with_name("released_surface.txt").read_text().splitlines()
    assert sorted(set(released) - surface()) == []


def test_every_released_import_path_is_still_there():
    released = Path(__file__).with_name("released_modules.txt").read_text().split()
    assert [name for name in released if importlib.util.find_spec(name) is None] == []
