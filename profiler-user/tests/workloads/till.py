# till MODE SECONDS WHERE: a service with an idle pool, and four threads that serve requests for so
# long. In the end it prints the microseconds that they have spent in the mode's function.
#   lock        `debit` wants a lock that `refresh_rates` holds over a slow call
#   downstream  `fetch_quote` asks the port WHERE
#   disk        `save_receipt` syncs the file WHERE
#   gil         `debit` wants the GIL, which `refresh_rates` holds

import os
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

mode, seconds, where = sys.argv[1:4]
end = time.monotonic() + float(seconds)
rates = threading.Lock()


def pause_for(ms):
    time.sleep(ms / 1000)


def refresh_rates():
    if mode == "gil":
        for _ in range(1000000):
            pass
    else:
        with rates:
            time.sleep(0.09)


def keep_rates():
    while time.monotonic() < end:
        refresh_rates()
        if mode == "lock":
            pause_for(3)


def debit(_):
    if mode == "gil":
        for _ in range(10):
            time.sleep(0.0001)
    with rates:
        pass


def fetch_quote(peer):
    peer.sendall(b"?")
    peer.recv(1)


def save_receipt(file):
    os.fsync(file)


def serve():
    planted, subject, spent = debit, None, 0
    if mode == "downstream":
        planted, subject = fetch_quote, socket.create_connection(("127.0.0.1", where), 60)
    elif mode == "disk":
        planted, subject = save_receipt, os.open(where, os.O_RDONLY)
    while time.monotonic() < end:
        start = time.monotonic()
        planted(subject)
        spent += time.monotonic() - start
        pause_for(15)
    return spent


with ThreadPoolExecutor(12) as pool:
    # It starts threads only while all that it has are busy.
    list(pool.map(threading.Barrier(12).wait, [60] * 12))
    if mode in ("lock", "gil"):
        pool.submit(keep_rates)
    spent = [pool.submit(serve) for _ in range(4)]
    print(int(1e6 * sum(future.result() for future in spent)))
