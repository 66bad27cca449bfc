"""Draws the README's chart from the tables of docs/benchmarks.md, so that each figure stands in one place."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
TICKS = [0.25, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.25, 1.5, 2, 3, 4, 6]


def tables_of(page: str) -> dict[str, list[tuple[str, float, float]]]:
    """By section: each row's name, mean and worst ratio. A section counts if its first table has those columns."""
    tables = {}
    for section in page.split("\n## ")[1:]:
        table = re.search(r"(^\|.*\n)+", section, re.MULTILINE)
        lines = table[0].splitlines() if table else [""]
        header, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
        if {"geometric mean", "worst row"} <= set(header):
            mean, worst = header.index("geometric mean"), header.index("worst row")
            figures = [(cells[0], float(cells[mean]), float(cells[worst].split()[0])) for cells in rows[1:]]
            tables[section.partition("\n")[0]] = figures
    return tables


def models_of(page: str) -> list[tuple[str, float, float]]:
    """The speed-ups of whole models, in the same form. Each is one figure, which is also its own worst."""
    section = page.partition("\n## Whole models")[2].partition("\n## ")[0]
    figures, model = [], ""
    for named, mode, ratio in re.findall(r"^\| (.*?) ?\| (.*?) \|.*\| ([\d.]+) \|$", section, re.MULTILINE):
        model = named.partition(",")[0] or model
        figures.append((f"{model}, {mode.replace('`', '')}", float(ratio), float(ratio)))
    return figures


def main() -> None:
    page = (DOCS / "benchmarks.md").read_text()
    tables = {"Training steps of whole models, beside stock transformers": models_of(page), **tables_of(page)}
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "raddle", "font.size": 9})
    heights = [len(rows) for rows in tables.values()]
    size = 8, 1.5 + 0.2 * sum(heights)
    figure, panels = plt.subplots(len(tables), sharex=True, figsize=size, height_ratios=heights, layout="constrained")
    for panel, (title, rows) in zip(panels, tables.items(), strict=True):
        names, means, worsts = zip(*rows, strict=True)
        panel.barh(names, [mean - 1 for mean in means], left=1, color="#2b6cb0", label="geometric mean")
        for name, mean in zip(names, means, strict=True):  # on the right, clear of a loss's worst row
            panel.annotate(f"{mean:.2f}x", (max(mean, 1), name), (6, 0), textcoords="offset points", va="center")
        panel.plot(worsts, names, "|", color="#dd6b20", markersize=11, markeredgewidth=2, label="worst row")
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_title(title.replace("`", ""), loc="left")
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    least = 0.95 * min(1, *(worst for rows in tables.values() for _, _, worst in rows))
    most = 1.2 * max(1, *(mean for rows in tables.values() for _, mean, _ in rows))
    ticks = [tick for tick in TICKS if least <= tick <= most]
    panels[-1].set_xscale("log")
    panels[-1].set_xlim(least, most)
    panels[-1].set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    panels[-1].minorticks_off()
    panels[-1].set_xlabel("raddle's speed over the fastest peer's, on an H100")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(DOCS / "speedups.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
