"""Runs clang-tidy on the given sources, several at a time. Run it in the project's root."""

import argparse
import importlib.util
import json
import re
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CLANG_TIDY = Path(sys.executable).with_name("clang-tidy")


def headers_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        sys.exit(f"{package} is not installed. `make lint` installs it.")
    return Path(spec.origin).with_name("include")


def cuda_options() -> list[str]:
    """As the CUDA adapter is built, with all that the newest PyTorch has."""
    adapter = Path("python/lowtide/adapters/pytorch_cuda")
    text = "".join(path.read_text() for path in adapter.glob("*pp"))
    runtime = headers_of("torch").parents[1].glob("nvidia/cu1?/include")
    folders = adapter / "toolkit", *runtime, headers_of("torch"), "tests/cuda/driver"
    features = {f"-D{name}" for name in re.findall(r"def (HAS_\w+)", text)}
    return ["--", "-std=c++20", "-Iinclude", *features, *(f"-isystem{each}" for each in folders)]


def compile_options(source: Path, build: Path) -> list[str]:
    if source.stem == "pytorch_cuda" or source.is_relative_to("tests/cuda"):
        return cuda_options()
    if source.parts[:2] in [("tests", "kernel"), ("tests", "python")]:  # Their tests build them.
        return ["--", "-std=c++20", "-Iinclude"]
    if source.parts[0] != "python":
        return ["-p", str(build)]
    # pip builds the bindings and lowtide builds the adapters, so CMake's database has neither.
    headers = sysconfig.get_path("include"), headers_of("nanobind"), headers_of("torch")
    standard = "-std=c11" if source.suffix == ".c" else "-std=c++20"
    return ["--", standard, "-Iinclude", *(f"-isystem{folder}" for folder in headers)]


def by_folder(sources: list[Path], build: Path) -> list[Path]:
    """Most of the time goes to headers, so sources that CMake compiles as one are checked so."""
    units: dict[str, Path] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if "UnifiedSource" in entry["file"]:
            unit = Path(entry["file"])
            units |= dict.fromkeys(re.findall(r'#include "(.*)"', unit.read_text()), unit)
    return list(dict.fromkeys(units.get(str(source.resolve()), source) for source in sources))


def passes(source: Path, build: Path) -> bool:
    # The static analyzer takes minutes on the branches in GoogleTest's macros.
    analyzed = source.parts[0] == "src" or source.is_relative_to(build.resolve() / "src")
    options = [] if analyzed else ["--checks=-clang-analyzer-*"]
    command = [str(CLANG_TIDY), "--quiet", *options, str(source), *compile_options(source, build)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="has compile_commands.json")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("sources", type=Path, nargs="+")
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.jobs) as threads:
        units = by_folder(arguments.sources, arguments.build)
        passed = list(threads.map(lambda unit: passes(unit, arguments.build), units))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} runs are clean")
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
