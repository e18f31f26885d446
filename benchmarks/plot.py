"""Draw the plot of docs/performance.md. In the peers' environment: `plot.py build/bench/figures.json OUT.png`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

PANELS = {
    "mfcc kernel: ": "MFCC kernel, one core\ntimes real time: longer is better",
    "FLAC: ": "20 hours of FLAC, one core\nseconds: shorter is better",
}


def main(figures_file: str, output: str) -> None:
    figures = json.loads(Path(figures_file).read_text())
    figure, panels = plt.subplots(1, len(PANELS), figsize=(10, 3), layout="constrained")
    for panel, (prefix, title) in zip(panels, PANELS.items(), strict=True):
        bars = {
            name.removeprefix(prefix): value
            for name, value in figures.items()
            if name.startswith(prefix) and "/" not in name and "AVX2" not in name
        }
        names = sorted(bars, key=bars.get, reverse=prefix == "FLAC: ")
        colours = ["#1f6feb" if name == "speech-etl" else "#aab2bb" for name in names]
        panel.bar_label(panel.barh(names, [bars[name] for name in names], color=colours), fmt="{:,.0f}", padding=3)
        panel.set_title(title, loc="left", fontsize=10)
        panel.set(xticks=[], xlim=(0, 1.15 * max(bars.values())))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(output, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
