"""Draws what compare.py printed, read from standard input, as an SVG chart."""

import argparse
import re
import sys

import matplotlib.pyplot as plt

LABELS = {
    "jax compiled": "jax.jit",
    "torch compiled": "torch.compile",
    "taper eager": "taper eager",
    "taper compiled": "taper compiled",
}


def read_times() -> dict[str, dict[str, float]]:
    """Milliseconds by workload and contender."""
    rows = (line.split(" ms: ") for line in sys.stdin if " ms: " in line)
    return {
        name.strip(): {who: float(ms) for who, ms in re.findall(r"(\w+ \w+) ([\d.]+)", cells)}
        for name, cells in rows
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    output = parser.parse_args().output
    times = read_times()
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 1 + 0.32 * len(times)), layout="constrained")
    for (who, label), marker in zip(LABELS.items(), "^vso"):
        points = [
            (row["torch eager"] / row[who], i) for i, row in enumerate(times.values()) if who in row
        ]
        axes.scatter([x for x, _ in points], [y for _, y in points], label=label, marker=marker)
    axes.axvline(1, color="grey")
    axes.set(xscale="log", xlabel="Speed over eager PyTorch", yticks=range(len(times)))
    axes.set_yticklabels(list(times))
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.3)
    axes.legend()
    figure.savefig(output, metadata={"Date": None})


if __name__ == "__main__":
    main()
