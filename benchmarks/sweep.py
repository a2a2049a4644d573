"""Times common operators beside PyTorch, at a small and a large size, to find the slow ones.

Ratios are PyTorch's time over taper's, so more is better.
"""

import argparse
import contextlib
import re
import statistics
import sys

from sweep_cases import BASIC, OTHERS, expressions_in
from timing import add_peer_option, installed, readable
from turns import Contender, best_times

SIDES = (16, 1024)


def report(title: str, ratios: dict[str, float], bar: float) -> None:
    slow = sorted((ratio, text) for text, ratio in ratios.items() if ratio < bar)
    mean = statistics.geometric_mean(ratios.values())
    print(f"\n== {title}: geomean {mean:.2f}, and {len(slow)} of {len(ratios)} below {bar}")
    for ratio, text in slow:
        print(f"{ratio:6.2f}x  {text}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_option(parser, "torch")
    parser.add_argument("--only", default="", help="a pattern that the expressions must contain")
    parser.add_argument("--side", type=int, action="append", help=f"default: {SIDES}")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    basic = expressions_in(BASIC)
    chosen = [text for text in basic + expressions_in(OTHERS) if re.search(options.only, text)]
    ratios: dict[int, dict[str, float]] = {}
    with contextlib.ExitStack() as stack:
        contenders = [stack.enter_context(Contender(sys.executable, "taper", "sweep_cases"))]
        if installed(options.torch, "torch"):
            contenders.append(stack.enter_context(Contender(options.torch, "torch", "sweep_cases")))
        for side in options.side or SIDES:
            print(f"== {side} x {side}")
            for text in chosen:
                cases = [f"work(t, {side}, {text!r})"] * 2
                ours, *theirs = best_times(contenders, cases, options.rounds)
                for seconds in theirs:
                    ratios.setdefault(side, {})[text] = seconds / ours
                print(readable(ours), *(f"{s / ours:6.2f}x" for s in theirs), text, flush=True)
    for side, found in ratios.items():
        report(f"{side} x {side}", found, 0.5)
        among_basic = {text: ratio for text, ratio in found.items() if text in basic}
        if among_basic and side >= SIDES[-1]:
            report(f"{side} x {side}, the basic ones", among_basic, 1.0)


if __name__ == "__main__":
    main()
