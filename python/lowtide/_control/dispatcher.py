"""The functions that native code may call. It knows each only by a token.

See bindings/python_callback.hpp.
"""

from __future__ import annotations

import atexit
import itertools

from lowtide import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

callbacks: dict[int, Callable[[int], object]] = {}
tokens = itertools.count()


def _dispatch(token: int, size: int) -> None:
    if (callback := callbacks.get(token)) is not None:
        callback(size)


_core.set_dispatcher(_dispatch)
atexit.register(_core.close_dispatcher)
