"""A program that was written against the last release keeps working."""

from pathlib import Path

from surface import surface


def test_nothing_that_was_released_is_gone():
    released = Path(__file__).with_name("released_surface.txt").read_text().splitlines()
    assert sorted(set(released) - surface()) == []
