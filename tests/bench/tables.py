"""The figures of a report, as text for a terminal and as Markdown."""

VERDICTS = {True: "met", False: "MISSED", None: "not judged"}
HEADINGS = ("figure", "median", "spread", "ratio", "against", "target", "verdict")


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2f}" if abs(value) >= 0.1 else f"{value:.2g}"


def has_target(figure):
    return figure["at_least"] is not None or figure["at_most"] is not None


def target_of(figure):
    suffix = "x" if figure["against"] else f" {figure['unit']}"
    for words, bound in (("at least", figure["at_least"]), ("at most", figure["at_most"])):
        if bound is not None:
            return f"{words} {bound:g}{suffix}"
    return ""


def ratio_of(figure):
    return "" if figure["ratio"] is None else f"{figure['ratio']:.2f}x{' faster' * figure['speedup']}"


def cells(figure):
    samples = figure["samples"]
    if not samples:
        return (figure["name"], "not measured", "", "", figure["why_unmeasured"] or "", "", "")
    return (
        figure["name"],
        f"{number(figure['median'])} {figure['unit']}",
        f"{number(min(samples))} to {number(max(samples))}" if samples[1:] else "",
        ratio_of(figure),
        figure["against"] or "",
        target_of(figure),
        VERDICTS[figure["met"]] if has_target(figure) else "",
    )


def as_text(figures):
    lines = list(map(cells, figures))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = (
        (cell.ljust(width) for cell, width in zip(line, widths, strict=True) if width) for line in lines
    )
    return "\n".join(f"  {'  '.join(line)}".rstrip() for line in padded)


def as_markdown(report):
    lines = [("row", *HEADINGS), ("---",) * (1 + len(HEADINGS))]
    for row, figures in report["rows"].items():
        lines += [(f"`{row}`" * (index == 0), *cells(figure)) for index, figure in enumerate(figures)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def targets(report):
    return [figure for figures in report["rows"].values() for figure in figures if has_target(figure)]


def summary(report):
    verdicts = [figure["met"] for figure in targets(report)]
    counts = ", ".join(f"{verdicts.count(met)} {word.lower()}" for met, word in VERDICTS.items())
    missed = [figure for figure in targets(report) if figure["met"] is False]
    return f"Targets: {counts}" + (f"\n{as_text(missed)}" if missed else "")
