"""chains.py (SHAPE MS)...: burns under known call chains. While it does, and only then, the thread
is called SHAPE. Lines that the tests look for end with a comment."""

import asyncio
import ctypes
import os
import subprocess
import sys
import threading
import time
import zlib

prctl = ctypes.CDLL(None).prctl
PR_SET_NAME = 15


def burn(shape, ms):
    end = time.thread_time() + ms / 1000
    prctl(PR_SET_NAME, shape)
    while time.thread_time() < end:
        for _ in range(20_000): pass  # fmt: skip  # noqa: E701  # the hot line
    prctl(PR_SET_NAME, b"done")


class Shop:
    def sell(self, ms):
        def nested():
            burn(b"plain", ms)

        nested()  # the call


def plain(ms):
    Shop().sell(ms)


def generator(ms):
    def numbers():
        yield burn(b"generator", ms)

    list(numbers())


def coroutine(ms):
    async def inner():
        await asyncio.sleep(0)
        burn(b"coroutine", ms)

    async def outer():
        await inner()

    asyncio.run(outer())


def callback(ms):
    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    def compare(_a, _b):
        burn(b"callback", ms)
        return 0

    ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), 2, 4, compare)


def squeeze(ms):
    data, end = os.urandom(1 << 18), time.thread_time() + ms / 1000
    prctl(PR_SET_NAME, b"squeeze")
    while time.thread_time() < end:
        zlib.compress(data)
    prctl(PR_SET_NAME, b"done")


def threads(ms):
    """One holds the GIL, and the other has let go of it, among many that sleep."""
    idle = threading.Event()
    sleepers = [threading.Thread(target=idle.wait) for _ in range(100)]
    workers = [threading.Thread(target=work, args=[ms]) for work in (squeeze, plain)]
    for thread in workers + sleepers:
        thread.start()
    for thread in workers:
        thread.join()
    idle.set()


def crowded(ms):
    """The two oldest threads work, of more than a walk of the interpreter's list reaches."""
    start, idle = threading.Event(), threading.Event()
    threading.stack_size(128 << 10)
    worker = threading.Thread(target=lambda: start.wait() and burn(b"crowded", ms))
    sleepers = [threading.Thread(target=idle.wait) for _ in range(1100)]
    for thread in [worker, *sleepers]:
        thread.start()
    start.set()
    worker.join()
    burn(b"eldest", ms)
    idle.set()


def spawning(ms):
    """Each child starts a program at once. Until then it has this thread's name."""
    end = time.thread_time() + ms / 1000
    prctl(PR_SET_NAME, b"spawning")
    while time.thread_time() < end:
        subprocess.run(["/bin/true"], check=True)
        subprocess.run(["/bin/true"], check=True, preexec_fn=tuple)
    prctl(PR_SET_NAME, b"done")


def green(ms):
    """Greenlets start at several depths of the C stack, and overwrite each other's."""
    import gevent

    def serve():
        for _ in range(10):
            burn(b"green", ms / 40)
            gevent.sleep(0)

    def under_c(depth):
        return list(map(under_c, [depth - 1])) if depth else gevent.sleep(0)

    tasks = []
    for depth in range(4):
        tasks.append(gevent.spawn(serve))
        under_c(depth)
    gevent.joinall(tasks)


def forked(ms):
    if os.fork() == 0:
        burn(b"forked", ms)
        os._exit(0)
    os.wait()


def größe_計算(ms):
    burn(b"unicode", ms)


def recycle(ms, source, file, turns=1000):
    """Each function is freed, and the next takes its place in memory. TURN stands for its label."""
    for number in range(ms // 5):
        turn, names = f"turn_{number % turns:03}", {"burn": burn}
        exec(compile(source.replace("TURN", turn), file.replace("TURN", turn), "exec"), names)
        names.pop("run")(turn.encode())


def renamed(ms):
    recycle(ms, "def TURN(turn): burn(turn, 5)\nrun = TURN\ndel TURN", "/made/up.py")


def swapped(ms):
    """Both names outlive their functions, so no string is made or freed."""
    _names = "turn_000", "turn_001"
    recycle(ms, "def TURN(turn): burn(turn, 5)\nrun = TURN\ndel TURN", "/made/up.py", turns=2)


def refiled(ms):
    recycle(ms, "def run(turn): burn(turn, 5)", "<TURN>")


def requalified(ms):
    recycle(ms, "def TURN(): return lambda turn: burn(turn, 5)\nrun = TURN()\ndel TURN", "<string>")


def reclassed(ms):
    """As in `swapped`, and only the function's class and file tell the turns apart."""
    _names = "turn_000", "turn_001", "run"
    source = "class TURN:\n  def run(turn): burn(turn, 5)\nrun = TURN.run\ndel TURN.run"
    recycle(ms, source, "/made/TURN.py", turns=2)


def deep(ms, depth=400):
    return deep(ms, depth - 1) if depth else burn(b"deep", ms)


def waiting(_):
    print("ready", flush=True)
    sys.stdin.readline()


for shape, ms in zip(sys.argv[1::2], sys.argv[2::2]):
    globals().get(shape, größe_計算)(int(ms))
