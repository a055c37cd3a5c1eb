"""Checks that every #include respects the order of the layers. Run it in the project's root."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PUBLIC = "lowtide"
# A layer may include itself and those before it. PUBLIC is in include/, and the rest in src/.
LAYERS = (
    PUBLIC,
    *("base", "place", "backend", "job", "store", "pool", "runtime", "batch"),
    *("spill", "live", "trace", "capi", "malloc", "preload"),
)
ADAPTERS = PurePosixPath("python/lowtide/adapters")
C_INTERFACE = [
    PurePosixPath(PUBLIC, f"{name}.h") for name in ("lowtide", "cuda", "batches", "spill")
]

SUFFIXES = {".c", ".h", ".cpp", ".hpp", ".mm"}
INCLUDE = re.compile(r'\s*#\s*(?:include|import)\s*([<"])([^>"]+)')


def driver_of(path: PurePosixPath) -> str | None:
    """The folder of backend/DRIVER/x.hpp. The contract, backend/x.hpp, belongs to no driver."""
    return path.parts[1] if path.parts[0] == "backend" and len(path.parts) > 2 else None


def library_problem(source: PurePosixPath, header: PurePosixPath) -> str | None:
    """Both paths start at their layer's folder."""
    own, used = source.parts[0], header.parts[0]
    if used not in LAYERS or ".." in header.parts:
        return 'write the path from its layer down, as in "base/bytes.hpp"'
    if LAYERS.index(used) > LAYERS.index(own):
        return f"{own} may not include {used}, a later layer"
    if own == "backend" and driver_of(header) not in (None, driver_of(source)):
        return f"within backend, only the {driver_of(header)} driver may include its files"
    return None


def problem(source: PurePosixPath, header: PurePosixPath, *, quoted: bool) -> str | None:
    internal = header.parts[0] in LAYERS or ".." in header.parts
    if source.is_relative_to(ADAPTERS):
        allowed = not internal or header in C_INTERFACE
        return (
            None
            if allowed
            else "an adapter may include only lowtide/lowtide.h and the other C headers"
        )
    if internal or quoted:
        return library_problem(PurePosixPath(*source.parts[1:]), header)
    return None


def violations(root: Path) -> Iterator[str]:
    for folder in ("include", "src", ADAPTERS):
        for path in sorted((root / folder).rglob("*")):
            if path.suffix not in SUFFIXES:
                continue
            source = PurePosixPath(path.relative_to(root))
            if folder != ADAPTERS and source.parts[1] not in LAYERS:
                yield f"{source}: in no layer; move it, or add its folder to LAYERS"
                continue
            for number, line in enumerate(path.read_text().splitlines(), start=1):
                if match := INCLUDE.match(line):
                    header = PurePosixPath(match[2])
                    if text := problem(source, header, quoted=match[1] == '"'):
                        yield f"{source}:{number}: {header}: {text}"


if __name__ == "__main__":
    if not Path("src").is_dir():
        sys.exit("There is no src/ here. Run this in the project's root.")
    sys.exit("\n".join(violations(Path())) or None)
