"""Draw docs/speed.png from the first table of docs/speed.md: `python -m benchmarks.chart`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).parents[1] / "docs"
TICKS = [0.1, 0.3, 1, 3, 10, 30, 100]

if __name__ == "__main__":
    page = (DOCS / "speed.md").read_text(encoding="utf-8")
    table = re.search(r"^\| case \| normeq \| usual peer .*?\n\n", page, re.M | re.S)[0]
    rows = [re.sub(r"[`*]", "", line)[2:-2].split(" | ") for line in table.splitlines()[2:-1]]
    names, _, _, usual, _, fastest = zip(*rows, strict=True)
    figure, axes = plt.subplots(figsize=(8, 7), layout="constrained")
    for peer, ratios, offset in (("the fastest", fastest, -0.2), ("the usual", usual, 0.2)):
        places, lengths = np.arange(len(names)) + offset, np.array(ratios, float) - 1
        bars = axes.barh(places, lengths, 0.4, left=1, label=f"beside {peer} peer")
        axes.bar_label(bars, ratios, padding=3, fontsize=8)
    axes.set(xscale="log", xlim=(0.05, 120), xlabel="the peer's time over normeq's")
    axes.set_xticks(TICKS, map(str, TICKS))
    axes.set_yticks(range(len(names)), names)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(DOCS / "speed.png", dpi=110)
