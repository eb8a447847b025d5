"""cart.py SECONDS [HOW...]: prices carts, in the interpreter's own functions, for that CPU time.

paced  handles twenty requests a second, and not all that it can
slow   takes many times as long for each
"""

import sys
import time


def price_cart(items, is_slow):
    total = sum(items[:4000])  # hot
    if is_slow:
        total += len(sorted(items, key=abs))  # slow
    return total


def main():
    items, end = list(range(8000)), time.process_time() + float(sys.argv[1])
    while time.process_time() < end:
        for _ in range(100):
            price_cart(items, "slow" in sys.argv)
        if "paced" in sys.argv:
            time.sleep(0.05)


main()
