"""Finds and drops what an exception keeps alive: the variables of each call that it ended."""

from __future__ import annotations

import gc
import sys
from collections import Counter
from types import CellType, FrameType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_RESUMABLE = 0x20 | 0x80 | 0x200  # The flags of a generator, a coroutine and an async generator.


def chain_of(errors: Iterable[object]) -> list[BaseException]:
    """The exceptions among `errors`, with their causes, contexts and groups' members."""
    found: dict[int, BaseException] = {}
    pending = [*errors]
    while pending:
        error = pending.pop()
        if isinstance(error, BaseException) and id(error) not in found:
            found[id(error)] = error
            pending += [error.__cause__, error.__context__]
            if isinstance(members := getattr(error, "exceptions", None), tuple):
                pending += members
    return [*found.values()]


def ended_frames(errors: Iterable[BaseException]) -> set[FrameType]:
    """A frame keeps its caller's too, so these go beyond the frames that a traceback prints."""
    frames: set[FrameType] = set()
    for error in errors:
        entry = error.__traceback__
        while entry is not None:
            frame: FrameType | None = entry.tb_frame
            while frame is not None and frame not in frames and _has_ended(frame):
                frames.add(frame)
                frame = frame.f_back
            entry = entry.tb_next
    return frames


def clear(frames: set[FrameType]) -> bool:
    """Returns whether they had any variables. Their tracebacks still print as before."""
    references = len(gc.get_referents(*frames))
    for frame in frames:
        frame.clear()
    had_variables = len(gc.get_referents(*frames)) < references
    for frame in frames:
        # Before 3.13 a frame may have a copy of its variables, which only reading updates. But that
        # is also what `locals()` returns, and the program may have kept it.
        if {"locals", "vars"}.isdisjoint(frame.f_code.co_names):
            _ = frame.f_locals
    # A frame never lets go of its function, and so of that function's closure.
    for each, others in references_from(frames):
        if type(each) is CellType and others == 0:
            del each.cell_contents
    return had_variables


def references_from(frames: set[FrameType]) -> list[tuple[object, int]]:
    """What would lose a reference if the frames went, with the number that each would have left.

    It counts down as Python would, so it never looks inside an object that the program still has.
    """
    reached: dict[int, object] = {0: object()}
    each = reached[0]
    own = sys.getrefcount(each)  # This function's own references, to any object below.
    del reached[0]

    lost: Counter[int] = Counter()
    left: dict[int, int] = {}
    pending = gc.get_referents(*frames)
    while pending:
        each = pending.pop()
        reached[key := id(each)] = each
        lost[key] += 1
        left[key] = sys.getrefcount(each) - own - lost[key]
        if left[key] == 0 and type(each) is not FrameType:
            pending += gc.get_referents(each)
    return [(each, left[key]) for key, each in reached.items()]


def _has_ended(frame: FrameType) -> bool:
    """Clearing a frame that is only suspended would close its generator or its task.

    Python hands a frame to the garbage collector as its call ends. Before 3.11, it does so sooner
    for one that can be suspended.
    """
    if sys.version_info < (3, 11) and frame.f_code.co_flags & _RESUMABLE:
        return False
    return gc.is_tracked(frame)
