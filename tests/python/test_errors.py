"""What an out-of-memory error says, and that it does not keep the memory afterwards."""

import asyncio
import copy
import gc
import logging.handlers
import pickle
import resource
import socket
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import lowtide
from support import LOWTIDE, TIMEOUT, GiB, MiB, output_of, run

forked = pytest.mark.forked
BLAME = "The exception being handled holds"


@pytest.fixture(autouse=True)
def quick_collections():
    """Each refusal collects garbage, which is slow with all that pytest has imported."""
    gc.freeze()
    yield
    gc.unfreeze()


def block(mebibytes):
    return torch.empty(mebibytes * MiB, dtype=torch.uint8)


def refusal(mebibytes=40):
    with pytest.raises(torch.OutOfMemoryError) as caught:
        block(mebibytes)
    (message,) = caught.value.args
    return message


def overflow(*_):
    held = block(48)
    return held, block(48)


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT / 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@forked
def test_the_message_names_who_set_the_bound_and_what_holds_the_memory():
    lowtide.install(limit="64MiB")
    _held = block(48)
    assert refusal() == (
        "lowtide: cpu is out of memory. A request for 40.00 MiB does not fit under the limit of "
        "64.00 MiB, set by lowtide.install(). In use: 48.00 MiB allocated to live tensors. "
        "Use smaller batches or keep fewer tensors alive, or raise the limit. "
        "(DefaultCPUAllocator: can't allocate memory)"
    )
    lowtide.configure("cpu", limit="60MiB")
    assert "limit of 60.00 MiB, set by lowtide.configure()." in refusal()

    lowtide.configure("cpu", limit="none")
    assert "refused by the system, which has" in refusal(2**30)
    resource.setrlimit(resource.RLIMIT_DATA, (4 * GiB, resource.RLIM_INFINITY))
    assert "limits this process to 4.00 GiB of data (ulimit -d). In use: " in refusal(4096)


@forked
def test_a_budget_tells_tensors_from_the_rest_of_the_process():
    budget = lowtide.account().job.budgeted + 100 * MiB
    lowtide.install(budget=budget)
    _held = block(48).fill_(1)
    message = refusal(100)
    assert "set by lowtide.install(). In use: " in message
    assert "in the rest of this process" in message
    assert "48.00 MiB allocated to live tensors" in message


def test_a_flag_is_named_until_its_variable_changes():
    code = """
import os, subprocess, sys, numpy
try:
    numpy.ones(2**25)
except MemoryError as error:
    print(error, flush=True)
if os.environ["LOWTIDE_LIMIT"] == "64MiB":
    subprocess.run(sys.orig_argv, env=os.environ | {"LOWTIDE_LIMIT": "32MiB"})
"""
    result = run(
        LOWTIDE, "run", "-q", "--numpy", "--limit", "64MiB", "--", sys.executable, "-c", code
    )
    parent, child = output_of(result).splitlines()
    assert parent.startswith("Unable to allocate 256. MiB for an array with shape (33554432,)")
    assert "limit of 64.00 MiB, set by --limit." in parent
    assert "limit of 32.00 MiB, set by LOWTIDE_LIMIT." in child


def retry_after(function, *arguments):
    try:
        function(*arguments)
    except Exception:
        return refusal()
    pytest.fail("it did not fail")


@forked
def test_a_retry_in_the_handler_blames_the_exception_only_for_what_it_holds():
    def in_a_closure():
        held = {"nested": [block(48)]}
        return [1 / 0 for _ in range(1) if held]

    def in_a_graph():
        x = torch.ones(MiB, requires_grad=True)
        while True:
            x = x.exp()

    def as_an_array():
        _held = np.empty(48 * MiB, np.uint8)
        raise ValueError

    def derive(tensor, how):
        _alias = how(tensor)
        raise ValueError

    lowtide.install(limit="64MiB", numpy=True)
    for function in (overflow, in_a_closure, as_an_array):
        assert f"out of memory. {BLAME} 48.00 MiB" in retry_after(function)
    assert f"{BLAME} 60.00 MiB" in retry_after(in_a_graph)

    ours = block(48)
    for how in (lambda x: x, lambda x: [x[1:]], torch.detach, torch.Tensor.numpy):
        assert BLAME not in retry_after(derive, ours, how)
    ours = torch.ones(MiB, requires_grad=True)
    for _ in range(11):
        ours = ours.exp()
    assert BLAME not in retry_after(derive, ours, torch.sum)


@forked
def test_an_error_that_is_being_handled_keeps_its_variables_and_its_text():
    lowtide.install(limit="64MiB")
    try:
        overflow()
    except torch.OutOfMemoryError:
        error = sys.exc_info()[1]
        for again in (copy.copy(error), pickle.loads(pickle.dumps(error))):
            assert again.args == error.args
        with ThreadPoolExecutor() as threads:
            assert BLAME not in threads.submit(refusal).result()
        assert error.__traceback__.tb_next.tb_frame.f_locals["held"].numel() == 48 * MiB


def in_a_future():
    with ThreadPoolExecutor() as threads:
        return threads.submit(overflow)


def in_a_task():
    async def work():
        overflow()

    async def main():
        return await asyncio.gather(work(), return_exceptions=True)

    return asyncio.run(main())


def in_a_log_record():
    logger = logging.Logger("kept")
    logger.addHandler(logging.handlers.BufferingHandler(10))
    try:
        overflow()
    except RuntimeError:
        logger.exception("failed")
    return logger


def in_a_cycle_as_a_cause():
    def wrap():
        held = block(48)
        try:
            return [block(48) for _ in range(1) if held is not None]
        except RuntimeError as error:
            raise ValueError from error

    try:
        wrap()
    except ValueError as error:
        kept = error
    return repr(kept)


def in_a_suspended_generator():
    def generate():
        try:
            overflow()
        except RuntimeError as error:
            kept = error
        yield
        yield kept

    generator = generate()
    next(generator)
    return generator


KEEPERS = (in_a_future, in_a_task, in_a_log_record, in_a_cycle_as_a_cause, in_a_suspended_generator)


@forked
def test_a_stored_error_gives_way_to_the_next_request():
    lowtide.install(limit="64MiB")
    for keep in KEEPERS * 3:  # Often enough for the pool to tire of a callback.
        refusal(65)
        kept = keep()
        block(60)
    assert "out of memory" in str(next(kept))


@forked
def test_a_kept_locals_survives_the_clearing_of_its_frame():
    from lowtide._control import tracebacks

    def fail(rate):
        settings.append(locals())
        raise MemoryError

    settings = []
    with pytest.raises(MemoryError) as caught:
        fail(0.1)
    assert tracebacks.clear(tracebacks.ended_frames([caught.value]))
    assert settings[0]["rate"] == 0.1


@forked
def test_an_idle_server_gives_back_the_memory_of_failed_requests():
    import fastapi
    import uvicorn

    app = fastapi.FastAPI()

    @app.get("/sync")
    def in_a_thread():
        overflow()

    @app.get("/async")
    async def in_the_loop():
        overflow()

    lowtide.install(limit="64MiB", idle_release=0.05)
    gc.set_threshold(10**9)  # Polling must not collect what an idle server would not.
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for path in ("sync", "async"):
        with pytest.raises(urllib.error.HTTPError, match="500"):
            client.open(f"http://127.0.0.1:{listener.getsockname()[1]}/{path}", timeout=TIMEOUT)
        eventually(lambda: lowtide.memory_allocated() == 0)
    assert lowtide.memory_stats()["num_ooms"] == 2
    eventually(lambda: lowtide.memory_reserved() == 0)


def test_the_prompt_keeps_its_last_traceback_until_the_memory_is_needed():
    typed = """
import io, lowtide, numpy, pdb, sys
lowtide.install(numpy=True, limit="64MiB")
def fail(error):
    held = numpy.empty(48 << 20, "u1")
    raise error

fail(KeyboardInterrupt)
small = numpy.empty(8 << 20, "u1")
commands = io.StringIO("p numpy.empty(40 << 20, 'u1')\\np held.size >> 20")
debugger = pdb.Pdb(stdin=commands, stdout=sys.stdout)
debugger.reset(); debugger.interaction(None, sys.last_traceback)
print("fits", numpy.empty(40 << 20, "u1").size >> 20)
"""
    result = run(sys.executable, "-i", stdin=typed)
    assert "out of memory" in result.stdout
    assert "(Pdb) 48\n" in result.stdout
    assert "fits 40" in result.stdout
    assert "the last traceback held 48.00 MiB" in result.stderr
