"""Sets up one Python process of a job, importing as little as it can. Runs on Python 3.6."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from lowtide._bootstrap._lowtide_imports import after_import
    from lowtide._bootstrap._lowtide_onnx import turn_off_default_arena
else:
    from _lowtide_imports import after_import
    from _lowtide_onnx import turn_off_default_arena

_warnings: "set[str]" = set()


def start() -> None:
    if _is_main():
        if _starting_a_sub_interpreter():
            return
        from lowtide._job import member

        member.begin_as_main()
    if "liblowtide_malloc" in os.environ.get("LD_PRELOAD", ""):
        after_import("onnxruntime", turn_off_default_arena)
        # The pool is at work already, so a trace cannot wait for a framework.
        if os.environ.get("_LOWTIDE_TRACE") and not _starting_a_sub_interpreter():
            _join("malloc")
    after_import("torch", lambda: _join("torch"))
    if os.environ.get("_LOWTIDE_NUMPY"):
        after_import("numpy", lambda: _join("numpy"))
    if os.environ.get("_LOWTIDE_CUDA"):
        after_import("cupy", lambda: _join("cupy"))


def _is_main() -> bool:
    return os.environ.get("_LOWTIDE_MAIN_PID") == str(os.getpid())


def _starting_a_sub_interpreter() -> bool:
    """The extension can live in one interpreter only, so a sub-interpreter must not load it.

    Before 3.12, the one public sign of a sub-interpreter is that it may not handle signals.
    """
    signal = __import__("_signal")  # Loaded already, unlike `signal`.
    try:
        signal.set_wakeup_fd(signal.set_wakeup_fd(-1))
    except ValueError:
        return True
    return False


def _join(framework: str) -> None:
    if _is_main():
        from lowtide._job import member

        member.join_as_main(framework)
        return
    try:
        from lowtide._job import member

        member.join_as_child(framework)
    except Exception as error:  # The child may be another Python, and must run all the same.
        _warn_once(_explain(error))


def _warn_once(cause: str) -> None:
    if cause not in _warnings and sys.stderr is not None:
        _warnings.add(cause)
        sys.stderr.write(
            f"lowtide: warning: process {os.getpid()} ({sys.executable}) runs unmanaged: {cause}\n"
        )


def _explain(error: Exception) -> str:
    if isinstance(error, ImportError):
        return f"it cannot import lowtide ({error}). Install lowtide in its environment."
    return str(error)
