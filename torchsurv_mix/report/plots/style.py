"""The look that all plots share."""

from collections.abc import Callable
from functools import wraps
from math import ceil
from typing import Any, ParamSpec

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

Arguments = ParamSpec("Arguments")

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
LINE_STYLES = ("-", "--", "-.", ":")
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A column's name may hold dollar signs.
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
}


def styled(plot: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    @wraps(plot)
    def with_style(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Figure:
        with rc_context(STYLE):
            figure = plot(*arguments, **keywords)
        # Tick labels are made when a figure is drawn, outside the style, and copy the first tick.
        for axes in figure.axes:
            for text in (*axes.get_xticklabels(), *axes.get_yticklabels()):
                text.set_parse_math(False)
        return figure

    return with_style


def panels(count: int, width: float = 3.0, height: float = 2.5, **sharing: Any) -> tuple[Figure, list[Axes]]:
    columns = min(count, 3 if count not in (4, 8) and count < 10 else 4)
    rows = ceil(count / columns)
    figure = Figure(figsize=(width * columns + 0.5, height * rows + 0.3), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **sharing).ravel()
    for unused in grid[count:]:
        unused.set_visible(False)
    return figure, list(grid[:count])


def ratio_axis(axes: Axes, which: str) -> None:
    """A log axis with plain numbers."""
    axes.set(**{f"{which}scale": "log"})
    axis, (low, high) = getattr(axes, f"{which}axis"), getattr(axes, f"get_{which}lim")()
    subs = (1, 2, 5) if high / low < 200 else (1,)
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]) if high / low < 6 else LogLocator(subs=subs, numticks=8))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.4g}"))
