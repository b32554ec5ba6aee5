"""Timing rivals in turns, and printing the results."""

import time


def race(*rivals, seconds=3.0, warm=True):
    """Each rival's best time. They take turns, so that a busy spell on the machine slows all of them."""
    if warm:
        for rival in rivals:
            rival()
    best, start = [float("inf")] * len(rivals), time.perf_counter()
    while time.perf_counter() - start < seconds:
        for index, rival in enumerate(rivals):
            began = time.perf_counter()
            rival()
            best[index] = min(best[index], time.perf_counter() - began)
    return best


def header(*titles):
    row(*titles)
    print("|" + "---|" * len(titles))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def duration(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def verdict(ratio, target):
    return f"{ratio:.1f}×" + ("" if ratio >= target else f" (misses {target}×)")
