"""The samples that the page offers, and what it knows of each."""

import base64
import gzip
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

UNFLAGGED_SHOWN = 24
IDENTIFYING = ["key", "fingerprint", "source_label"]  # The report's columns that the download repeats.
REMOVE = False  # The page's choice for a sample that belongs to no class.


def cards(report: pd.DataFrame, confirmed: Sequence[Any], removed: pd.DataFrame | None, most_held: int) -> pd.DataFrame:
    """A row a card, with the `row` of its sample among those in the report, or among the removed.

    The first are `held` by the page itself: the spot check, and up to `most_held` others. The rest go by class, as
    they are mostly looked at so.
    """
    is_settled, flagged = report["id"].isin(confirmed), report["is_label_issue"]
    others = ~flagged & ~is_settled
    rows = report.assign(
        row=report.index,
        removed=False,
        flagged=flagged,
        runnerUp=others & (others.cumsum() <= UNFLAGGED_SHOWN),
        turn=report.get("spot_order", -1),
        earlier=report["given_label"].astype(object).where(is_settled, None),
    )
    if removed is not None:
        marks = {"removed": True, "flagged": False, "runnerUp": False, "turn": -1, "earlier": REMOVE}
        rows = pd.concat([rows, removed.assign(row=removed.index, **marks).astype({"earlier": object})])
    rows = rows.reset_index(drop=True)
    # It goes by content, so that a decision finds its card on a later run's page.
    content = rows.get("fingerprint", rows["id"]).astype(str)
    copy = content.groupby(content).transform("size").gt(1)
    turns = rows[copy].sort_values("id").groupby(content[copy]).cumcount().reindex(rows.index, fill_value=0)
    rows = rows.assign(uid=content + "-" + turns.astype(str), given=rows.get("source_label", rows["given_label"]))
    rows = rows[rows["flagged"] | rows["runnerUp"] | (rows["turn"] >= 0) | rows["earlier"].notna()]
    rows = rows.assign(rank=rows.index, held=(np.arange(len(rows)) < most_held) | (rows["turn"] >= 0))
    return pd.concat([rows[rows["held"]], rows[~rows["held"]].sort_values("given", kind="stable")], ignore_index=True)


def packed(cards: pd.DataFrame) -> str:
    """As the page's script reads them. Compressed, as there may be a hundred thousand."""
    cells = cards[["id", *cards.columns.intersection(IDENTIFYING)]].astype(str)
    items = cards[["uid", "rank", "given", "earlier", "flagged", "runnerUp", "turn", "place", "link"]].assign(
        cells=pd.Series(cells.to_dict("records")),
        suggested=cards["predicted_label"],
        quality=cards["label_quality"],
    )
    text = items.to_json(orient="records", double_precision=3)
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()
