"""Finds the devices that the program uses, the host included, and looks them up by name.

protocol  `Device`, the one interface to all of them
pooled    a device that lowtide manages
device    an accelerator that lowtide observes through its framework
host      the host, which is observed until lowtide is installed, and then managed
table     how to ask each framework about each kind of device
mps       turns lowtide's settings into the watermarks of PyTorch's Metal allocator

Nothing here imports a framework, or touches a device that the program does not use.
"""

from __future__ import annotations

import os
import sys

from lowtide import _core
from lowtide.accelerators import host
from lowtide.accelerators.device import Accelerator, empty_caches, warn_once
from lowtide.accelerators.pooled import Pooled, Pools
from lowtide.accelerators.protocol import Device, Unused
from lowtide.accelerators.table import CUDA, HOST, KINDS, PINNED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from lowtide.accelerators.protocol import DeviceName
    from lowtide.accelerators.table import Library

_libraries: list[Library] = []
_module_count = 0  # len(sys.modules) when `_libraries` was made. It is remade after any import.
_in_use: dict[str, Device] = {}
_library_of_kind: dict[str, Library] = {}  # For the kinds that are in use.
_inherited_kinds: set[str] = set()  # In use before a fork, and so unusable in this process.
_cuda_requested = False
_cuda_is_managed = False


def all_in_use() -> list[Device]:
    """The host, then `in_use`."""
    return [host.device(), *in_use()]


def in_use() -> list[Device]:
    """The accelerators on which this process has had memory."""
    if len(sys.modules) != _module_count:
        _find_libraries()
    for library in _libraries:
        try:
            if library.is_started() is not False:
                _find_devices(library)
        except Exception as error:
            warn_once(library.kind, error)
    if _cuda_is_managed:
        _find_pools()
    return [*_in_use.values()] if _in_use else []


def observed() -> list[Device]:
    """The observed accelerators in use, for a caller that the program has not asked to look.

    Unlike `in_use`, it ignores a failing driver, and skips a device that may not have started.
    """
    if len(sys.modules) != _module_count:
        _find_libraries()
    for library in _libraries:
        try:
            if library.is_started():
                _find_devices(library)
        except Exception:
            continue
    return [device for device in [*_in_use.values()] if not device.managed]


def managed() -> list[Device]:
    """The accelerators in use that lowtide manages."""
    return [device for device in in_use() if device.managed] if _cuda_is_managed else []


def empty_all_caches() -> int:
    """Returns the bytes released, including those of pools that only native code uses."""
    released = sum(pool.empty_cache() for pool in _core.shared_pools())
    return released + empty_caches([device for device in in_use() if not device.managed])


def request_cuda() -> None:
    """From now on, CUDA devices and pinned memory accept settings and callbacks."""
    global _cuda_requested
    _cuda_requested = True


def mark_cuda_managed() -> None:
    """An adapter has taken over CUDA's memory, so its figures now come from lowtide's pools."""
    global _cuda_is_managed, _module_count
    _cuda_is_managed = True
    _module_count = 0


def is_name(name: str) -> bool:
    """Whether `name` is one such as "cuda" or "cuda:1", whatever this machine has."""
    kind, colon, index = name.partition(":")
    return name == PINNED or (kind in KINDS and (not colon or index.isdecimal()))


def name_of(device: DeviceName) -> str:
    """HOST or an accelerator's name. Raises ValueError, with the known ones, for any other."""
    name = str(device)
    if name in (HOST, f"{HOST}:0"):
        return HOST
    if not is_name(name):
        used = ", ".join(each.name for each in all_in_use())
        raise ValueError(
            f"there is no device {name!r}. In use: {used}. Known: {', '.join([HOST, *KINDS])}."
        )
    return name


def managed_name(device: DeviceName) -> str:
    """As `name_of`, but raises ValueError unless lowtide manages the device, or will once used."""
    name = name_of(device)
    cuda = _cuda_requested or os.environ.get("_LOWTIDE_CUDA")
    if name != HOST and not (cuda and name.partition(":")[0] in (CUDA, PINNED)):
        raise ValueError(
            f"lowtide only observes {name}, so it has no settings or callbacks there. "
            f"It can manage {HOST} and, after install(cuda=True), {CUDA} and {PINNED}."
        )
    return name


def find(device: DeviceName) -> Device:
    """The device that a user means, in use or not. Raises ValueError for a wrong name."""
    name = name_of(device)
    return host.device() if name == HOST else named(name) or Unused(name)


def named(name: str) -> Device | None:
    """None for a device that is not in use. Raises ValueError for an index that is too high."""
    kind, _, given = name.partition(":")
    in_use()
    if (library := _library_of_kind.get(kind)) is None:
        return None
    index = int(given) if given else library.current()
    if index not in library.indices():
        known = ", ".join(map(library.name, library.indices()))
        raise ValueError(f"there is no device {name!r}; the {kind} devices are: {known}")
    return _in_use.get(library.name(index))


def _find_libraries() -> None:
    global _libraries, _module_count
    count = len(sys.modules)
    found = []
    for kind, (module_name, library_type) in KINDS.items():
        if (module := _imported(module_name)) is None or kind in _inherited_kinds:
            continue
        if kind == CUDA and _cuda_is_managed:
            continue
        if getattr(getattr(module, "__spec__", None), "_initializing", False):
            count = 0  # The end of its import need not change the count.
            continue
        try:
            library = library_type(kind, module)
            if library.is_built():
                found.append(library)
        except AttributeError:
            pass  # The module is too old to have counters.
        except Exception as error:
            warn_once(kind, error)
    _libraries, _module_count = found, count


def _imported(name: str) -> object | None:
    """torch_musa only sets an attribute of `torch`, whose `getattr` could import something."""
    package, _, attribute = name.rpartition(".")
    return sys.modules.get(name) or getattr(sys.modules.get(package), "__dict__", {}).get(attribute)


def _find_devices(library: Library) -> None:
    for index in library.indices():
        name = library.name(index)
        if name not in _in_use and library.was_used(index):
            _library_of_kind.setdefault(library.kind, library)
            _in_use.setdefault(name, Accelerator(library, index))


def _find_pools() -> None:
    for pool in _core.shared_pools():
        if (name := pool.device) not in _in_use and name != HOST:
            _library_of_kind.setdefault(name.partition(":")[0], Pools(pool))
            _in_use.setdefault(name, Pooled(pool))


def _forget_inherited_devices() -> None:
    """No driver survives a fork."""
    global _cuda_is_managed, _module_count
    if _cuda_is_managed and any(pool.device != HOST for pool in _core.shared_pools()):
        _cuda_is_managed = False
        _inherited_kinds.add(CUDA)
    _inherited_kinds.update(_library_of_kind)
    _library_of_kind.clear()
    _in_use.clear()
    _module_count = 0


# Some frameworks still claim to have started in a child, which must learn from its parent.
os.register_at_fork(before=observed, after_in_child=_forget_inherited_devices)
