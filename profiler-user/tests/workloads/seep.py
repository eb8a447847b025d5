"""seep.py ROUNDS [BURST]: as seep.c, with objects of those sizes."""

import sys
import time

HEADER = sys.getsizeof(b"")
rounds, burst = [int(word) for word in [*sys.argv, "0"][1:3]]
kept = [None] * rounds


def leak(index):
    kept[index] = bytes(200 - HEADER)


def churn():
    bytes(4000 - HEADER)


def main():
    if burst:
        print("ready", flush=True)
        sys.stdin.readline()
    for index in range(rounds):
        leak(index)
        churn()
        if burst and index % burst == 0:
            time.sleep(0.001)
    if burst:
        print("done", flush=True)
        sys.stdin.readline()


main()
