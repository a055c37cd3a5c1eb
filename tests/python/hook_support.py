"""What the tests of the hooks share."""

import copy
import gc
import logging
import pickle
import sys
from contextlib import nullcontext

import torch

import lowtide
from lowtide.hooks import _policy
from support import MiB

SPIKE = 64 * MiB

COPIERS = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda original: pickle.loads(pickle.dumps(original)),
}


def spike():
    torch.ones(SPIKE, dtype=torch.uint8)


def stage_counts():
    """Finished runs by path, such as "train/eval"."""

    def walk(nodes, prefix):
        for node in nodes:
            yield prefix + node["name"], node["count"]
            yield from walk(node["stages"], f"{prefix}{node['name']}/")

    return dict(walk(lowtide.stages().to_dict()["stages"], ""))


def messages_of(logger):
    """A list that fills with the logger's messages."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    return messages


def note_collections(events):
    """Only explicit ones, and quick: the frameworks' many objects are left out."""
    gc.disable()
    gc.freeze()
    gc.callbacks.append(lambda phase, _: phase == "start" and events.append("garbage"))
    return events


def read_at_every_step():
    _policy.SECONDS_BETWEEN_READINGS = 0


class Hoarder:
    """Stands in for `torch.npu` with one device, whose allocator keeps all that it has had."""

    CAPACITY = 1000 * MiB

    def __init__(self):
        self.allocated = self.reserved = 100 * MiB
        self.failure = None
        self.events = note_collections([])
        sys.modules["torch.npu"] = self

    def use(self, mebibytes):
        """A step whose tensors come and go, and find nothing to reuse if they are larger."""
        self.reserved = max(self.reserved, self.allocated + mebibytes * MiB)

    def is_initialized(self):
        return True

    def device_count(self):
        return 1

    def current_device(self):
        return 0

    def device(self, device):
        return nullcontext()

    def memory_allocated(self, device=None):
        return self.allocated

    def memory_reserved(self, device=None):
        return self.reserved

    def mem_get_info(self, device=None):
        return self.CAPACITY - self.reserved, self.CAPACITY

    def empty_cache(self):
        if self.failure:
            raise self.failure
        self.events.append("empty")
        self.reserved = self.allocated
