"""Allocates through the C interface, with the GIL and without it, as a framework would."""

import ctypes
import select
import sys
import threading

import lowtide

MiB = 2**20
lowtide.install()
WITH_GIL, WITHOUT_GIL = ctypes.PyDLL("liblowtide.so.0"), ctypes.CDLL("liblowtide.so.0")
pool = ctypes.c_void_p()
WITH_GIL.lowtide_shared_pool(b"cpu", ctypes.byref(pool))
expected = []


def allocate(size, library=WITHOUT_GIL):
    library.lowtide_allocate(pool, ctypes.c_size_t(size), ctypes.byref(ctypes.c_void_p()))


def größe_字(library):
    allocate(MiB, library), note_stack()


def note_stack():
    stack, frame = [], sys._getframe(1)
    while frame is not None:
        stack.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
    expected.append(stack)


class Layer:
    def __init__(self, library):
        größe_字(library)


def generator(library):
    yield größe_字(library)


async def coroutine(library):
    größe_字(library)


def call_sites():
    """Each recorded stack is the one that Python itself reports."""
    import asyncio

    with lowtide.record("sites.trace", call_sites=True):
        for library in (WITH_GIL, WITHOUT_GIL):
            for _ in range(40):  # Until Python specialises the call, with a frame of its own.
                Layer(library)
            list(generator(library))
            sorted([library], key=größe_字)
            asyncio.run(coroutine(library))
            thread = threading.Thread(target=größe_字, args=[library])
            thread.start()
            thread.join()
    trace = lowtide.traces.load("sites.trace")
    found = [trace.frames(each.site) for each in trace.events() if each.kind == "allocate"]
    for stack, wanted in zip(found, expected, strict=True):
        assert stack[0][2] == "allocate", stack
        assert list(stack[1:]) == wanted, (stack, wanted)
    print(len(found), "stacks")


def callbacks():
    threads = []
    lowtide.configure("cpu", limit="16MiB")
    lowtide.on_pressure(lambda size: threads.append(threading.get_ident()))
    with lowtide.stage("outer"), lowtide.stage("inner"):
        allocate(32 * MiB, WITH_GIL)
        allocate(32 * MiB, WITHOUT_GIL)
    print(["own" if each == threading.get_ident() else "helper" for each in threads])
    print(lowtide.stages())


def leak():
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], 0.02)[0]:
        allocate(MiB // 4)


globals()[sys.argv[1]]()
