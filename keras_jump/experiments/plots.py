"""Figures of benchmarks and studies."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd


def _grid(rows: int, columns: int) -> tuple[Any, Any]:
    from matplotlib.figure import Figure  # Not pyplot, which would want a screen.

    figure = Figure(figsize=(4.2 * columns + 2.4, 3.4 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _style(methods: pd.Series, method: Any) -> dict[str, Any]:
    place = list(methods.unique()).index(method)
    return {"color": f"C{place % 10}", "label": method, "marker": "os^"[place // 10 % 3]}


def _save(figure: Any, path: Path) -> None:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        axes.grid(alpha=0.3)
        entries |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(entries.values(), entries, loc="outside right upper", fontsize="small", frameon=False)
    figure.savefig(path, dpi=100)


def curves(histories: pd.DataFrame, columns: Sequence[str], path: Path) -> None:
    """A panel for each noise setting and column, with each method's mean over seeds by epoch."""
    if histories.empty:
        return
    figure, grid = _grid(histories["noise"].nunique(), len(columns))
    for panels, (noise, rows) in zip(grid, histories.groupby("noise", sort=False), strict=True):
        for axes, column in zip(panels, columns, strict=True):
            axes.set(title=noise, xlabel="epoch", ylabel=column.replace("_", " "))
            axes.locator_params("x", integer=True)
            for method, own in rows.groupby("method", sort=False) if column in rows else ():
                means = own.groupby("epoch")[column].mean()
                axes.plot(means.index + 1, means, markersize=3, **_style(histories["method"], method))
    _save(figure, path)


def accuracy_against_time(results: pd.DataFrame, path: Path) -> None:
    from matplotlib.ticker import LogLocator

    results = results.dropna(subset="accuracy")
    if results.empty:
        return
    count = results["noise"].nunique()
    figure, grid = _grid(-(-count // 4), min(count, 4))
    for axes, (noise, rows) in zip(grid.ravel(), results.groupby("noise", sort=False), strict=False):
        axes.set(title=noise, xlabel="training time (s)", ylabel="test accuracy", xscale="log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter="")
        for method, own in rows.groupby("method", sort=False):
            axes.scatter(own["seconds"].mean(), own["accuracy"].mean(), **_style(results["method"], method))
    _save(figure, path)
