"""Loads batches with the given data set and number of workers, and prints its figures as JSON."""

import hashlib
import io
import json
import resource
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms


class Ready(Dataset[torch.Tensor]):
    """Samples that cost nothing."""

    def __init__(self, *shape: int) -> None:
        self._samples = torch.rand(7, *shape)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self._samples[index % 7]


class Photos(Dataset[torch.Tensor]):
    """scikit-learn's two photographs, of 640 by 427, with the usual transforms for ImageNet."""

    def __init__(self) -> None:
        spec = find_spec("sklearn")
        assert spec is not None
        folder = Path(str(spec.origin)).parent / "datasets" / "images"
        self._files = [path.read_bytes() for path in sorted(folder.glob("*.jpg"))]
        self._transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(224),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            ]
        )

    def __getitem__(self, index: int) -> torch.Tensor:
        return self._transform(Image.open(io.BytesIO(self._files[index % 2])).convert("RGB"))


# The data set, the size and number of its batches, and the seconds that the consumer takes for one.
CASES = {
    "cheap": (lambda: Ready(3, 224, 224), 64, 150, 0),
    "jpeg": (Photos, 64, 24, 0),
    "tiny": (lambda: Ready(16), 8, 3000, 0),
    "slow consumer": (lambda: Ready(3, 224, 224), 64, 24, 0.1),
}


def main(case: str, workers: str) -> None:
    make, size, count, pause = CASES[case]
    torch.manual_seed(0)
    torch.set_num_threads(1)
    loader = DataLoader(make(), size, sampler=range(size * count), num_workers=int(workers))
    digest = hashlib.sha256()
    start = time.perf_counter()
    for batch in loader:
        digest.update(batch.view(-1)[::1024].numpy().tobytes())  # It reads every page.
        if pause:
            time.sleep(pause)
    seconds = time.perf_counter() - start
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = (used.ru_utime + used.ru_stime) / count
    print(json.dumps({"rate": count / seconds, "cpu": cpu, "outputs": digest.hexdigest()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
