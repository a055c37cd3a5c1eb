"""`lowtide info`: what lowtide sees on this machine."""

from __future__ import annotations

import argparse
import sys

from lowtide import _core
from lowtide._base.switch import is_disabled
from lowtide._measure.state import devices
from lowtide.accelerators import host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FRAMEWORKS = ("torch", "paddlepaddle", "paddlepaddle-gpu", "numpy")


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "info",
        help="show the memory that a job would have, and the settings",
        description="Show the frameworks, the host's memory, and each setting with its source.",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(execute=_execute)


def _execute(options: argparse.Namespace) -> int:
    import json

    try:
        facts = _facts()
    except ValueError as error:
        print(f"lowtide: error: {error}", file=sys.stderr)
        return 2
    print(json.dumps(facts, indent=2) if options.json else "\n".join(_lines(facts)))
    return 0


def _facts() -> dict[str, Any]:
    from importlib import metadata

    _core.check_environment()
    return {
        "version": _core.version,
        "python": sys.version.split()[0],
        "disabled": is_disabled(),
        "frameworks": {
            name: found.version
            for name in _FRAMEWORKS
            if (found := next(iter(metadata.distributions(name=name)), None))
        },
        "devices": [device.to_dict() for device in devices()],
        "settings": {
            each.name: {"value": each.value, "source": each.source}
            for each in host.device().settings()
        },
    }


def _lines(facts: dict[str, Any]) -> list[str]:
    frameworks = ", ".join(f"{name} {version}" for name, version in facts["frameworks"].items())
    return [
        f"lowtide {facts['version']} on Python {facts['python']}"
        + (", turned off by LOWTIDE_DISABLE" if facts["disabled"] else ""),
        f"frameworks: {frameworks or 'none'}",
        *(f"{each.name}: {each.fullness()} ({each.source})" for each in devices()),
        *(
            f"{name} = {each['value']} ({each['source']})"
            for name, each in facts["settings"].items()
        ),
    ]
