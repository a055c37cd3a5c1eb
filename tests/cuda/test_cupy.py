"""CuPy carries a runtime of its own, which only NVIDIA's driver can serve. So these tests have the
real CuPy's allocator hook, memory, arrays and streams, and make its few calls of CUDA for it."""

import ctypes
import os
import pickle

import pytest
import torch

import lowtide
import standin
from features import MiB, empty
from lowtide import _core

cupy = pytest.importorskip("cupy")
runtime = ctypes.CDLL(None)


def start():
    """Installs lowtide, and returns a stream that CuPy takes for its current one."""

    def begin_capture(stream):
        assert runtime.cudaStreamBeginCapture(handle, 0) == 0

    def end_capture(stream):
        assert runtime.cudaStreamEndCapture(handle, ctypes.byref(ctypes.c_void_p())) == 0

    def is_capturing(stream):
        status = ctypes.c_int()
        runtime.cudaStreamIsCapturing(handle, ctypes.byref(status))
        return bool(status.value)

    for function in (begin_capture, end_capture, is_capturing):
        setattr(cupy.cuda.stream._BaseStream, function.__name__, function)
    lowtide.install(cuda=True)
    handle = ctypes.c_void_p()
    runtime.cudaStreamCreate(ctypes.byref(handle))
    stream = cupy.cuda.ExternalStream(handle.value, 0)
    cupy.cuda.get_current_stream = lambda device: stream
    cupy.cuda.runtime.getDevice = lambda: 0
    return stream


def array(size):
    """As `cupy.empty`, which would ask its runtime for the device's number."""
    from lowtide.adapters.cupy import allocate

    assert isinstance(cupy.cuda.get_allocator().__self__, cupy.cuda.PythonFunctionAllocator)
    memory = cupy.cuda.memory.PythonFunctionAllocatorMemory(size, allocate, _core.cuda_free, 0)
    return cupy.ndarray(size, "uint8", cupy.cuda.MemoryPointer(memory, 0))


def test_pytorch_reuses_what_cupy_has_freed_on_a_stream_that_is_gone():
    standin.set_capacity(0, 256 * MiB)
    stream = start()
    torch.cuda.init()
    kept = array(200 * MiB)
    assert lowtide.memory_allocated("cuda") == torch.cuda.memory_allocated() == kept.nbytes
    handle = ctypes.c_void_p(stream.ptr)
    runtime.cudaMemsetAsync(ctypes.c_void_p(kept.data.ptr), 1, ctypes.c_size_t(MiB), handle)
    runtime.cudaStreamDestroy(handle)
    del kept
    empty(200 * MiB)


def test_the_error_is_cupys_own():
    start()
    lowtide.configure("cuda", limit="64MiB")
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match=r"limit of 64\.00 MiB") as caught:
        array(100 * MiB)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)

    def overflow():
        held = array(48 * MiB)
        return held, array(48 * MiB)

    try:
        overflow()
    except MemoryError:
        with pytest.raises(MemoryError, match=r"being handled holds 48\.00 MiB"):
            array(40 * MiB)


@pytest.mark.parametrize("peers", [0, 1])
def test_a_peer_that_cupy_enables_by_itself_reaches_the_arrays(peers):
    standin.set_peers(peers)
    start()
    arrays = [array(MiB)]
    assert standin.contexts_created(1) == 0
    runtime.cudaSetDevice(1)
    assert (runtime.cudaDeviceEnablePeerAccess(0, 0) == 0) == peers
    arrays.append(array(64 * MiB))
    for each in arrays if peers else []:
        assert standin.use(0, each.data.ptr, each.nbytes, 1) == 0


def test_nccl_is_kept_from_registering_arrays():
    start()
    del os.environ["NCCL_GRAPH_REGISTER"]  # PyTorch's adapter has set it.
    array(MiB)
    assert os.environ["NCCL_GRAPH_REGISTER"] == "0"


def test_what_a_capture_allocates_stays_for_its_graph():
    stream = start()
    array(4 * MiB)
    stream.begin_capture()
    array(8 * MiB)
    assert lowtide.empty_cache("cuda") == 0
    stream.end_capture()
    assert lowtide.empty_cache("cuda") >= 4 * MiB
    assert lowtide.memory_stats("cuda")["held_bytes.all.current"] >= 8 * MiB
