"""Measures lowtide beside other allocators, and prints each target as met or missed."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from bench import allocators, parts, report, workloads
from bench.harness import BenchError, Options

PARTS = [module.name for module in pkgutil.iter_modules(parts.__path__)]


def names_among(known: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.replace(",", " ").split()))
        if not names or not set(names) <= set(known):
            raise argparse.ArgumentTypeError(f"got {text!r}; choose among {', '.join(known)}")
        return names

    return parse


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"got {text!r}; give a whole number above zero")
    return int(text)


def libraries(text: str) -> dict[str, str]:
    paths = {}
    for item in text.split(","):
        name, _, path = item.partition("=")
        if name not in allocators.LIBRARIES or not Path(path).is_file():
            raise argparse.ArgumentTypeError(
                f"got {item!r}; give NAME=FILE with an existing file, "
                f"and a name among {', '.join(allocators.LIBRARIES)}"
            )
        paths[name] = str(Path(path).resolve())
    return paths


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    for flag, known in (
        ("--only", PARTS),
        ("--workloads", workloads.NAMES),
        ("--allocators", allocators.NAMES),
    ):
        parser.add_argument(flag, type=names_among(known), help=",".join(known))
    parser.add_argument("--rounds", type=positive, help="runs of each case")
    parser.add_argument(
        "--libraries", type=libraries, default={}, help="other builds of peers: NAME=FILE,..."
    )
    parser.add_argument(
        "--build", type=Path, default=Path("build/bench"), help="the benchmarks' CMake build folder"
    )
    return parser.parse_args()


def options_for(part: str, arguments: argparse.Namespace) -> Options:
    """Unless they are named, only `workloads` takes every job and every setting."""
    everything = part == "workloads"
    usual = [
        name for name in allocators.NAMES if everything or name not in allocators.FOR_JOBS_ONLY
    ]
    return Options(
        workloads=arguments.workloads or (workloads.NAMES if everything else workloads.USUAL),
        allocators=[
            allocators.named(name, arguments.libraries) for name in arguments.allocators or usual
        ],
        rounds=arguments.rounds,
        build=arguments.build,
    )


def main() -> None:
    arguments = parse_arguments()
    print(report.machine())
    for name in arguments.only or PARTS:
        print(f"\n== {name} ==", flush=True)
        importlib.import_module(f"{parts.__name__}.{name}").run(options_for(name, arguments))


try:
    main()
except BenchError as error:
    sys.exit(f"bench: {error}")
