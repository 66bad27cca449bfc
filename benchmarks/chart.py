"""Draws the README's chart from the tables of docs/benchmarks.md, so that each figure stands in one place."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
# A section's title, and the columns of its first table that hold the mean and the worst row.
SECTIONS = {
    "Dense, beside cuBLASLt": (2, 3),
    "Grouped, beside `torch._grouped_mm`": (4, 5),
    "fp8, beside `torch._scaled_mm`": (2, 3),
    "The experts layer, beside transformers": (3, 3),
}


def rows_of(page: str, title: str) -> list[tuple[str, float, float]]:
    table = re.search(r"(^\|.*\n)+", page.split(f"## {title}\n")[1], re.MULTILINE)
    if table is None:
        raise SystemExit(f"docs/benchmarks.md has no table under {title}")
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in table[0].splitlines()[2:]]
    mean, worst = SECTIONS[title]
    return [(cells[0], float(cells[mean]), float(cells[worst].split()[0])) for cells in rows]


def main() -> None:
    page = (DOCS / "benchmarks.md").read_text()
    tables = {title: rows_of(page, title) for title in SECTIONS}
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "raddle", "font.size": 9})
    heights = [len(rows) for rows in tables.values()]
    figure, panels = plt.subplots(len(tables), sharex=True, figsize=(7, 6), height_ratios=heights, layout="constrained")
    for panel, (title, rows) in zip(panels, tables.items(), strict=True):
        names, means, worsts = zip(*rows, strict=True)
        bars = panel.barh(names, [mean - 1 for mean in means], left=1, color="#2b6cb0", label="geometric mean")
        panel.bar_label(bars, [f"{mean:.2f}x" for mean in means], padding=4)
        if worsts != means:
            panel.plot(worsts, names, "|", color="#dd6b20", markersize=11, markeredgewidth=2, label="worst row")
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_title(title.replace("`", ""), loc="left")
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    ticks = [0.9, 1, 1.25, 1.5, 2, 3]
    panels[-1].set_xscale("log")
    panels[-1].set_xlim(0.86, 3.7)
    panels[-1].set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    panels[-1].minorticks_off()
    panels[-1].set_xlabel("raddle's speed over the peer's, on an H100")
    panels[1].legend(loc="lower right", frameon=False)
    figure.savefig(DOCS / "speedups.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
