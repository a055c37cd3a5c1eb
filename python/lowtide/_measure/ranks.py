"""The figures of every rank of a distributed job, in one place."""

from __future__ import annotations

import os
import sys

from lowtide._base.tables import table_lines
from lowtide._core import format_bytes
from lowtide._measure.accounts import account
from lowtide._measure.state import devices
from lowtide._stages.stage import stages
from lowtide.accelerators.table import HOST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Figures = dict[str, Any]

_COLUMNS = ("allocated", "peak", "reserved", "used", "capacity")
_PARTS = ("tensors", "shared", "mapped", "other", "code", "total")
# For each default group that has no CPU backend, by its id, the gloo group that is used instead.
_gloo_groups: dict[int, Any] = {}


class Ranks:
    """What `gather` found. `fullest` is the rank with the highest peak on one device."""

    __module__ = "lowtide"

    def __init__(self, ranks: list[Figures]) -> None:
        self._ranks = ranks
        self._rows = [(rank, device) for rank in ranks for device in rank["devices"]]
        self._fullest, self._fullest_device = max(self._rows, key=lambda row: _fullness(row[1]))

    @property
    def fullest(self) -> int:
        return int(self._fullest["rank"])

    def to_dict(self) -> Figures:
        import copy

        keys = ("rank", "host", "pid", "devices", "stages", "account")
        return {
            "fullest": {"rank": self.fullest, "device": self._fullest_device["name"]},
            "ranks": copy.deepcopy([{key: rank.get(key) for key in keys} for rank in self._ranks]),
        }

    def __repr__(self) -> str:
        table = [["rank", "host", "device", *_COLUMNS]]
        for rank, device in self._rows:
            sizes = ["-" if device[key] is None else format_bytes(device[key]) for key in _COLUMNS]
            table.append([str(rank["rank"]), rank["host"], device["name"], *sizes])
        lines = table_lines(table, align=">" * len(table[0]))
        lines.append(
            f"fullest: rank {self.fullest} of {len(self._ranks)}, "
            f"{format_bytes(_highest(self._fullest_device))} on {self._fullest_device['name']}"
        )
        return "\n".join([*lines, *self._account_lines(), self._fullest["tree"]])

    def _account_lines(self) -> list[str]:
        """A row for each job. The ranks of one `lowtide run` see the same one."""
        jobs: dict[tuple[str, int], list[Figures]] = {}
        for rank in filter(lambda rank: "account" in rank, self._ranks):
            first = min(process["pid"] for process in rank["account"]["processes"])
            jobs.setdefault((rank["host"], first), []).append(rank)
        table = [["host", "ranks", *_PARTS, "peak"]]
        for (host, _), ranks in jobs.items():
            found = ranks[0]["account"]
            sizes = [*(found["job"][part] for part in _PARTS), found["peak"]["total"]]
            numbers = ",".join(str(rank["rank"]) for rank in ranks)
            table.append([host, numbers, *map(format_bytes, sizes)])
        return table_lines(table, align=">" * len(table[0])) if jobs else []


def gather() -> Ranks:
    """The devices, stages and accounts of all ranks. Every rank must call it, and gets the result.

    Without a `torch.distributed` process group, this process is the only rank.
    """
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return Ranks([_own_figures(0)])
    own = _own_figures(distributed.get_rank())
    ranks = [own] * distributed.get_world_size()
    distributed.all_gather_object(ranks, own, group=_host_group(distributed))
    return Ranks(ranks)


def _own_figures(rank: int) -> Figures:
    tree = stages()
    return {
        "rank": rank,
        "host": os.uname().nodename,
        "pid": os.getpid(),
        "devices": [device.to_dict() for device in devices()],
        "stages": tree.to_dict(),
        "account": account().to_dict(),
        "tree": str(tree),
    }


def _host_group(distributed: Any) -> Any:
    """A group that carries host memory: NCCL's would initialise a device, and allocate on it."""
    import weakref

    world = distributed.group.WORLD
    if f"{HOST}:" in distributed.get_backend_config():
        return world
    if id(world) not in _gloo_groups:
        _gloo_groups[id(world)] = distributed.new_group(backend="gloo")
        weakref.finalize(world, _gloo_groups.pop, id(world))
    return _gloo_groups[id(world)]


def _fullness(device: Figures) -> tuple[bool, int]:
    """A sort key that puts accelerators in use above hosts, because they run out first."""
    highest = _highest(device)
    return device["name"] != HOST and highest > 0, highest


def _highest(device: Figures) -> int:
    return max(device["peak"] or 0, device["allocated"] or 0)
