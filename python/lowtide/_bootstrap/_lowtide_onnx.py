"""ONNX Runtime's arena keeps all that it has ever used, and to `malloc` that looks live.

Runs on Python 3.6, and needs no other part of lowtide.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def turn_off_default_arena() -> None:
    """For sessions that are given no options. A program that passes some has made its choice."""
    import functools

    runtime = sys.modules["onnxruntime"]
    if not hasattr(runtime, "InferenceSession"):
        return
    initialise = runtime.InferenceSession.__init__

    @functools.wraps(initialise)
    def without_arena(
        self: "Any", path_or_bytes: "Any", sess_options: "Any" = None, *more: "Any", **named: "Any"
    ) -> None:
        if sess_options is None:
            sess_options = runtime.SessionOptions()
            sess_options.enable_cpu_mem_arena = False
        initialise(self, path_or_bytes, sess_options, *more, **named)

    runtime.InferenceSession.__init__ = without_arena
