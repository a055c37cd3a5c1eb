"""Compiles an adapter against the installed framework, whose allocator has no stable ABI."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from lowtide import _core
from lowtide._base.errors import AdapterError

# In an editable install the library and headers lie beside the extension, not beside this file.
_PREFIX = Path(_core.__file__).parent
_FLAGS = ("-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden")
_COMPILERS = ("c++", "g++", "clang++")
# Enough to show the first error, which is the cause; the rest follow from it.
_OUTPUT_LINES = 20


@dataclass(frozen=True)
class Recipe:
    """An adapter's source, and what it needs from its framework."""

    framework: str
    source: Path
    include_folder: Path
    library: Path
    flags: tuple[str, ...]
    headers: tuple[Path, ...] = ()  # The adapter's own.
    more_include_folders: tuple[Path, ...] = ()
    more_libraries: tuple[Path, ...] = ()

    def file_name(self) -> str:
        """A name that changes with anything that could make a compiled adapter stale.

        Paths and the compiler are left out, so that a prepared environment can be copied into an
        image that has no compiler.
        """
        digest = hashlib.sha256(repr((_core.version, self.framework, _FLAGS, self.flags)).encode())
        interface = sorted((_PREFIX / "include" / "lowtide").glob("*.h"))
        for file in (self.source, *self.headers, self.library, *interface):
            try:
                digest.update(file.read_bytes())
            except OSError as error:
                raise AdapterError(
                    f"lowtide cannot read {file}, which its adapter for {self.framework} needs: "
                    f"{error.strerror}. Reinstall that package from a wheel."
                ) from None
        return f"{self.source.stem}-{digest.hexdigest()[:16]}.so"


def shared_library(name: str) -> str:
    return f"lib{name}.dylib" if sys.platform == "darwin" else f"lib{name}.so"


def compile_adapter(recipe: Recipe, output: Path) -> None:
    # With no run path, the adapter binds to the libraries as the process has already loaded
    # them. So there is one liblowtide, and one set of pools.
    libraries = [
        recipe.library,
        *recipe.more_libraries,
        _PREFIX / "lib" / shared_library("lowtide"),
    ]
    command = [
        *_find_compiler(recipe),
        *_FLAGS,
        *recipe.flags,
        *("-I", str(_PREFIX / "include"), "-isystem", str(recipe.include_folder)),
        *(f"-isystem{folder}" for folder in recipe.more_include_folders),
        *map(str, [recipe.source, *libraries]),
        *("-o", str(output)),
    ]
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if result.returncode != 0:
        first_lines = "\n".join(result.stderr.splitlines()[:_OUTPUT_LINES])
        raise AdapterError(
            f"lowtide cannot compile its adapter for {recipe.framework}:\n"
            f"{shlex.join(command)}\n{first_lines}\n"
            "Set CXX to a C++20 compiler. If this is one, lowtide does not support this release: "
            "upgrade lowtide, or set LOWTIDE_DISABLE=1 to run without it."
        )


def _find_compiler(recipe: Recipe) -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [[name] for name in _COMPILERS]:
        if shutil.which(command[0]):
            return command
    if chosen:
        cause = f"CXX names {chosen[0]!r}, which is not a program"
    else:
        cause = f"none of {', '.join(_COMPILERS)} is on PATH"
    installer = "xcode-select --install" if sys.platform == "darwin" else "apt install g++"
    raise AdapterError(
        f"lowtide needs a C++ compiler once, to build its adapter for {recipe.framework}, and "
        f"{cause}. Install one (`{installer}`), set CXX to one, or run `lowtide prepare` "
        "while building the image."
    )
