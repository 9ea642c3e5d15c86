"""One chart of the whole run: each peer's time as a multiple of ours."""

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.figures import duration, peers, rounded
from benchmarks.workloads import OURS, WORKLOADS

MARKS = {
    "LangGraph": ("o", "#0072b2"),
    "DBOS": ("X", "#333333"),
    "Burr": ("s", "#d55e00"),
    "pydantic-ai": ("D", "#009e73"),
    "pydantic-graph": ("^", "#009e73"),
    "Agent Framework": ("v", "#cc79a7"),
    "LlamaIndex": ("P", "#e69f00"),
}
TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)


def _ratios(figures):
    """Each library at its fastest set-up."""
    return {peer.library: figures[peer].seconds / figures[OURS].seconds for peer in reversed(peers(figures))}


def _plot(axes, rows):
    for row, ratios in enumerate(rows):
        nearest = min(ratios.values())
        axes.barh(row, nearest - 1, left=1, height=0.62, color="#dbe7f3" if nearest >= 1 else "#f6d5cc")
        label = {"xytext": (-8, 0), "textcoords": "offset points", "ha": "right", "va": "center", "weight": "bold"}
        axes.annotate(f"{rounded(nearest)}x", (nearest, row), size=8.5, **label)
    for library, (marker, color) in MARKS.items():
        if points := [(ratios[library], row) for row, ratios in enumerate(rows) if library in ratios]:
            axes.scatter(*zip(*points, strict=True), marker=marker, color=color, s=38, label=library, zorder=3)
    everything = [ratio for ratios in rows for ratio in ratios.values()]
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    axes.set(xlim=(min(1, *everything) / 1.9, max(1, *everything) * 1.3), ylim=(len(rows) - 0.4, -0.6))
    axes.axvline(1, color="#333333", linewidth=1, zorder=0.9)


def draw(results, path):
    results = {name: figures for name, figures in results.items() if peers(figures)}
    figure = Figure(figsize=(10.5, 1.6 + 0.27 * len(results)), layout="constrained")
    axes = figure.subplots()
    _plot(axes, [_ratios(figures) for figures in results.values()])
    axes.set_yticks(range(len(results)), [WORKLOADS[name].title for name in results])
    times = axes.secondary_yaxis("right")
    times.set_yticks(range(len(results)), [duration(figures[OURS].seconds) for figures in results.values()])
    times.set_ylabel("stepgraph's time")
    for each in (axes, times):
        each.minorticks_off()
        each.tick_params(length=0)
        each.spines[:].set_visible(False)
    axes.grid(axis="x", color="#e8e8e8")
    axes.set_axisbelow(True)
    axes.set_xlabel("A peer's time divided by stepgraph's (log scale). Bars end at the fastest peer.")
    figure.suptitle("How many times as long the peers take as stepgraph", weight="bold")
    figure.legend(loc="outside lower center", ncols=len(MARKS), frameon=False)
    # With no date and fixed ids, the file changes only when the figures do.
    with rc_context({"svg.hashsalt": "stepgraph"}):
        figure.savefig(path, metadata={"Date": None})
