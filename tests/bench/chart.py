"""A report's chart: how far each figure is from its target. It needs matplotlib."""

import importlib.util
import sys

from measure import cached_package
from tables import number, ratio_of, target_of, targets

COLOURS = {True: "#2a7ab0", False: "#d9601a"}  # apart also for those who confuse red and green
WIDEST = 8  # a bar ends here, however far off its figure is

sys.path.append(str(cached_package("matplotlib")))  # last, so that .venv's NumPy is the one in use


def available():
    return importlib.util.find_spec("matplotlib") is not None


def margin(figure):
    """How many times better than its target it is."""
    value = max(figure["ratio"] if figure["against"] else figure["median"], 1e-9)
    times = max(figure["at_most"], 1e-9) / value if figure["at_least"] is None else value / figure["at_least"]
    return min(max(times, 1 / WIDEST), WIDEST)


def caption(figure):
    measured = f"{number(figure['median'])} {figure['unit']}"
    if figure["against"]:
        measured += f": {ratio_of(figure)}{' than' * figure['speedup']} {figure['against']}"
    return f"{measured}\ntarget: {target_of(figure)}{'' if figure['met'] else ' (missed)'}"


def draw(report, path):
    """In the format of the path's suffix. Gives False if no target was judged."""
    import matplotlib
    from matplotlib.figure import Figure

    judged = [figure for figure in targets(report) if figure["met"] is not None]
    if not judged:
        return False
    page = Figure(figsize=(10, 1.3 + 0.38 * len(judged)), layout="constrained", facecolor="white")
    axes = page.subplots()
    places = range(len(judged))
    colours = [COLOURS[figure["met"]] for figure in judged]
    axes.barh(places, [margin(figure) - 1 for figure in judged], left=1, height=0.6, color=colours, zorder=2)
    axes.axvline(1, color="black", linewidth=1, zorder=3)
    axes.set_xscale("log")
    axes.set(xlim=(1 / WIDEST, WIDEST), ylim=(len(judged) - 0.5, -0.5))
    axes.set_xticks([1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8], ["8x", "4x", "2x", "target", "2x", "4x", "8x"])
    axes.set_xlabel("worse than the target  |  better than the target")
    axes.set_yticks(places, [figure["name"] for figure in judged], fontsize=9)
    captions = axes.secondary_yaxis("right")
    captions.set_yticks(places, list(map(caption, judged)), fontsize=8)
    for side in (axes, captions):
        side.minorticks_off()
        side.tick_params(length=0)
        side.spines[:].set_visible(False)
    axes.grid(axis="x", color="#dddddd")
    for place in places[::2]:
        axes.axhspan(place - 0.5, place + 0.5, color="#f4f4f4", zorder=0)

    machine, met = report["machine"], sum(figure["met"] for figure in judged)
    page.suptitle(f"{met} of {len(judged)} targets met, on {machine['cores']} cores of {machine['cpu']}")
    # Text stays text, and the same report gives the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tensorhold"}):
        page.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
    return True
