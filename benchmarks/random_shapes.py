"""Prints a suite of random shapes, to fit the cost model or to check the planner on shapes that it has not seen.

It never prints a shape of the held-out suites.
"""

import argparse
import math
import random

from held_out import is_held_out

ORDERS = [("row", "column"), ("row", "column"), ("row", "row"), ("column", "row")]
# Small enough that every candidate of every shape can be timed in about a minute.
MOST_FLOPS = 1.5e11
MOST_BYTES = 3e8


def draw(dice: random.Random, formats: list[str] | None) -> tuple[int, int, int, str, str]:
    def extent(least: int, most: int, multiple: int) -> int:
        size = math.exp(dice.uniform(math.log(least), math.log(most)))
        return max(round(size / multiple), 1) * multiple

    if formats:  # only large weights are worth packing
        return extent(1, 4096, 1), extent(1024, 32768, 64), extent(1024, 16384, 128), "row", dice.choice(formats)
    a, b = dice.choice(ORDERS)
    # M is a column-major A's pitch, and a repack would cost every candidate the same.
    m = extent(1 if dice.random() < 1 / 3 else 96, 16384, 8 if a == "column" else 1)
    n = extent(64, 32768, 64 if dice.random() < 2 / 3 else 8)
    return m, n, extent(128, 32768, 64), a, b


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--formats", nargs="+", help="make each B a packed weight of one of these, such as int4")
    flags = parser.parse_args()

    dice = random.Random(flags.seed)
    print("class,name,m,n,k,a,b")
    printed = 0
    while printed < flags.count:
        m, n, k, a, b = draw(dice, flags.formats)
        if 2 * m * n * k <= MOST_FLOPS and 2 * (m * k + n * k + m * n) <= MOST_BYTES and not is_held_out(m, n, k):
            print(f"random,{m}x{n}x{k}-{b if flags.formats else a[0] + b[0]},{m},{n},{k},{a},{b}")
            printed += 1


if __name__ == "__main__":
    main()
