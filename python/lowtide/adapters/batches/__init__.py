"""Passes a DataLoader's batches through pooled shared memory."""

import functools
import sys

from lowtide._base.errors import AdapterError
from lowtide.adapters.batches.notice import keep_own_way


@functools.cache
def install() -> None:
    """Where it cannot, the loader works as before, and one line says so."""
    if sys.platform != "linux":
        keep_own_way("shared batches need Linux")
        return
    import torch

    unknown = f"lowtide does not recognise the DataLoader of PyTorch {torch.__version__}"
    try:
        from lowtide.adapters.batches import storages, worker

        if not worker.is_recognised():
            raise AdapterError(unknown)
        storages.install()
    except (AttributeError, ImportError):
        keep_own_way(unknown)
    except AdapterError as error:
        keep_own_way(str(error))
    else:
        torch.utils.data._utils.worker._worker_loop = worker.loop
