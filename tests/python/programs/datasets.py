"""Data sets and collate functions, in a module that a spawned worker can import."""

import dataclasses

import numpy
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info


class Samples(Dataset):
    """Nested, with a part of varying length."""

    def __len__(self):
        return 24

    def __getitem__(self, index):
        return {
            "image": torch.rand(3, 40, 40),
            "label": index,
            "pair": (numpy.full(5, index, "f2"), torch.tensor(index % 2 == 0)),
            "name": f"sample {index}",
            "empty": torch.empty(0),
        }


class Stream(IterableDataset):
    def __iter__(self):
        for index in range(get_worker_info().id, 21, 2):
            yield torch.arange(1 + 300 * index)


@dataclasses.dataclass
class Ragged:
    parts: list
    padded: torch.Tensor
    view: torch.Tensor
    sparse: torch.Tensor
    array: numpy.ndarray


def collate_ragged(parts):
    # As some libraries do, it counts on new shared memory being zero.
    longest = max(map(len, parts))
    storage = parts[0]._typed_storage()._new_shared(len(parts) * longest)
    padded = parts[0].new(storage).view(len(parts), longest)
    for row, part in zip(padded, parts, strict=True):
        row[: len(part)] = part
    return Ragged(parts, padded, padded.t()[1:], torch.eye(3).to_sparse(), numpy.ones(3))


class Constant(Dataset):
    """Each sample is filled with its index."""

    def __init__(self, count, size):
        self.count, self.size = count, size

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return torch.tensor(index, dtype=torch.int32).expand(self.size // 4)


def stack_privately(samples):
    return torch.stack(samples)


def stack_sparsely(samples):
    values = torch.stack(samples)
    return torch.sparse_coo_tensor(torch.arange(len(values))[None], values, check_invariants=False)
