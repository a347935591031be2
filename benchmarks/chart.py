"""Draw docs/speed.png from the float64 tables of docs/speed.md: `python -m benchmarks.chart`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

from .cases import CASES

DOCS = Path(__file__).parents[1] / "docs"

if __name__ == "__main__":
    page, names = (DOCS / "speed.md").read_text(encoding="utf-8"), [case.name for case in CASES]
    figure, axes = plt.subplots(figsize=(7, 4.5), layout="constrained")
    for library, offset in (("NumPy", -0.2), ("JAX", 0.2)):
        table = re.search(rf"^\| {library.lower()}, float64.*?\n\n", page, re.M | re.S)[0]
        rows = re.findall(r"^\| (.*?) \|.*\*\*(.*)\*\*", table, re.M)
        places = [names.index(name) + offset for name, _ in rows]
        bars = axes.barh(places, [float(r) - 1 for _, r in rows], 0.4, left=1, label=library)
        axes.bar_label(bars, [ratio for _, ratio in rows], padding=3, fontsize=8)
    axes.set(xscale="log", xlim=(0.2, 60), xlabel="the peer's time over normeq's")
    axes.set_xticks([0.3, 1, 3, 10, 30], ["0.3", "1", "3", "10", "30"])
    axes.set_yticks(range(len(names)), names)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    axes.legend(frameon=False)
    figure.savefig(DOCS / "speed.png", dpi=110)
