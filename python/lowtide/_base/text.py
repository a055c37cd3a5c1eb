"""Keeps text from a job or a file as text."""


def printable(text: str) -> str:
    """A name from a file must not be able to drive the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
