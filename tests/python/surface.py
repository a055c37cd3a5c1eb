"""Lists what programs can depend on, one fact a line. At a release, record it with

python tests/python/surface.py > tests/python/released_surface.txt
"""

import argparse
import importlib
import inspect
import subprocess
from pathlib import Path

import lowtide
from lowtide import cli

PREFIX = Path(lowtide._core.__file__).parent
PACKAGES = ("lowtide", "lowtide.hooks", "lowtide.traces")
HOOKS = {"ignite": "MemoryHandler", "lightning": "MemoryCallback", "transformers": "MemoryCallback"}


def parameters(path, function):
    if not inspect.isfunction(function):
        return
    for index, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{path} takes {each.name} at {index}"
        elif each.kind == each.KEYWORD_ONLY:
            yield f"{path} takes {each.name}"
        if each.default is not each.empty:
            yield f"{path} can omit {each.name}"


def python_name(path, value):
    yield path
    yield from parameters(path, value)
    if not inspect.isclass(value):
        return
    own = [base for base in value.__mro__ if base.__module__.startswith("lowtide")]
    members = {name for base in own for name in [*vars(base), *inspect.get_annotations(base)]}
    yield from parameters(path, value.__init__)
    for name in members:
        # The frameworks call the `on_` methods, and the hooks' own tests cover those.
        if not name.startswith(("_", "on_")):
            yield from python_name(f"{path}.{name}", getattr(value, name, None))


def python_names():
    modules = {name: importlib.import_module(name).__all__ for name in PACKAGES}
    modules |= {f"lowtide.hooks.{framework}": [name] for framework, name in HOOKS.items()}
    modules["lowtide.report"] = ["Report"]
    for module, names in modules.items():
        for name in names:
            yield from python_name(
                f"{module}.{name}", getattr(importlib.import_module(module), name)
            )


def flags():
    commands = argparse.ArgumentParser().add_subparsers()
    for name in cli._COMMANDS:
        importlib.import_module(f"lowtide.cli.{name}").register(commands)
    for name, parser in commands.choices.items():
        yield from (f"lowtide {name} {flag}" for flag in parser._option_string_actions)


def settings():
    return (f"setting {each.name} {each.variable}" for each in lowtide._core.setting_table())


def headers():
    return (f"#include <lowtide/{path.name}>" for path in (PREFIX / "include/lowtide").iterdir())


def symbols():
    """Those that the library defines itself, rather than inline or from a template."""
    command = ["nm", "--dynamic", "--defined-only", "--demangle", PREFIX / "lib/liblowtide.so"]
    for line in subprocess.check_output(command, text=True).splitlines():
        _, kind, name = line.split(maxsplit=2)
        if kind == "T":
            yield name


def surface():
    """Without Vulkan's part, which a build may lack."""
    facts = {*python_names(), *flags(), *settings(), *headers(), *symbols()}
    return {fact for fact in facts if "vulkan" not in fact}


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
