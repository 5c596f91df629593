"""The table of a race: a column for each program, with the medians of its runs."""

from statistics import fmean, median

from rich.table import Table

HYPOTHESES = "hypotheses"
"""Among a program's figures, the key of its texts."""


def table_of(title, runs):
    """Each run has each program's figures. A ratio is taken within a run, and then the median of those is shown."""
    programs = list(runs[0])
    caption = "In brackets: the ratio to the nearest rnnframe column to the left."
    table = Table(title, *programs, caption=caption if len(programs) > 1 else None)
    for row in zip(*(_column(runs, program, _baseline(programs, program)) for program in programs), strict=True):
        if any(text for _, text in row):
            table.add_row(row[0][0], *(text for _, text in row))
    return table


def _baseline(programs, program):
    return next((x for x in reversed(programs[: programs.index(program)]) if x.startswith("rnnframe")), None)


def _column(runs, program, baseline):
    """The name and the text of each row."""
    for measure in runs[0][program]:
        own = [run[program][measure] for run in runs]
        pairs = [(run[program][measure], run[baseline][measure]) for run in runs if baseline]
        if measure == HYPOTHESES:
            yield "words in a hypothesis", f"{median(fmean(len(x.split()) for x in texts) for texts in own):.1f}"
            # A model that has learnt nothing says the same for all inputs, on which any two programs agree.
            yield "distinct hypotheses, %", f"{100 * median(len(set(texts)) / len(texts) for texts in own):.1f}"
            shares = [fmean(a == b for a, b in zip(*pair, strict=True)) for pair in pairs]
            yield "same hypotheses, %", f"{100 * median(shares):.1f}" if shares else ""
        else:
            ratio = f" ({median(a / b for a, b in pairs):.2f})" if pairs and not measure.endswith("%") else ""
            yield measure, f"{median(own):,.1f}{ratio}"
