"""The samples that the page offers, and what it knows of each."""

import base64
import gzip
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_jump.workflow.checking.dataset import Split
from keras_jump.workflow.checking.identities import identity_columns
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.review.corrections import TEST

UNFLAGGED_SHOWN, MOST_COPIES = 24, 2000
IDENTIFYING = ["key", "fingerprint", "source_label", "split"]  # The report's columns that the download repeats.
REMOVE = False  # The page's choice for a sample that belongs to no class.
LISTS = ["flagged", "runnerUp", "offTopic", "inTest"]


class Part(NamedTuple):
    """A split and its report, which has the most suspect first and is indexed by the samples' rows."""

    split: Split
    report: pd.DataFrame


def sources(parts: Sequence[Part]) -> list[Samples | None]:
    return [samples for split, _ in parts for samples in (split.samples, split.removed)]


def cards(parts: Sequence[Part], most_held: int) -> pd.DataFrame:
    """A row a card, with the number of its `source` and its `row` there. The training part comes first.

    The first are `held` by the page itself: the spot check, and up to `most_held` others. The rest go by class, as
    they are mostly looked at so.
    """
    rows = pd.concat([_rows(part, number) for number, part in enumerate(parts)], ignore_index=True)
    rows = rows.assign(copyTurn=_turns_of_copies(rows))
    rows = rows[rows[LISTS].any(axis=1) | (rows[["turn", "copyTurn"]] >= 0).any(axis=1) | rows["earlier"].notna()]
    rows = rows.assign(rank=rows.index, held=(np.arange(len(rows)) < most_held) | (rows["turn"] >= 0))
    return pd.concat([rows[rows["held"]], rows[~rows["held"]].sort_values("given", kind="stable")], ignore_index=True)


def _rows(part: Part, number: int) -> pd.DataFrame:
    (split, report), is_test = part, number > 0
    is_settled, flagged = split.confirmed[report.index], report["is_label_issue"]
    others = ~flagged & ~is_settled & (not is_test)
    rows = report.assign(
        source=2 * number,
        row=report.index,
        flagged=flagged & (not is_test),
        runnerUp=others & (others.cumsum() <= UNFLAGGED_SHOWN),
        offTopic=report["is_outlier"],
        inTest=flagged & is_test,
        turn=report.get("spot_order", -1),
        earlier=report["given_label"].astype(object).where(is_settled, None),
    )
    if split.removed:
        gone = identity_columns(split.removed).assign(id=split.removed.ids, row=np.arange(len(split.removed)))
        marks = dict.fromkeys([*LISTS, "copies_disagree"], False) | {"source": 2 * number + 1, "turn": -1}
        rows = pd.concat([rows, gone.assign(**marks, earlier=REMOVE).astype({"earlier": object})], ignore_index=True)
    # It goes by content, so that a decision finds its card on a later run's page.
    content = rows["fingerprint"].astype(str)
    copy = content.duplicated(keep=False)
    turns = rows[copy].sort_values("id").groupby(content[copy]).cumcount().reindex(rows.index, fill_value=0)
    uid = content + "-" + turns.astype(str)
    rows = rows.assign(uid=uid, given=rows["source_label"])
    return rows.assign(uid=f"{TEST}-" + uid, split=TEST) if is_test else rows


def _turns_of_copies(rows: pd.DataFrame) -> pd.Series:
    """Each card's place in the list of copies, or -1. Copies stand together, and those that disagree come first."""
    copies = rows[rows["original"].notna() & rows["original"].duplicated(keep=False)]
    copies = copies.assign(agree=~copies.groupby("original")["copies_disagree"].transform("any"))
    order = copies.sort_values(["agree", "original", "source", "row"]).index[:MOST_COPIES]
    return pd.Series(np.arange(len(order)), order).reindex(rows.index, fill_value=-1)


def packed(cards: pd.DataFrame) -> str:
    """As the page's script reads them. Compressed, as there may be a hundred thousand."""
    cells = cards[["id", *cards.columns.intersection(IDENTIFYING)]].astype(str).fillna("")
    items = cards[["uid", "rank", "given", "earlier", *LISTS, "turn", "copyTurn", "place", "link"]].assign(
        cells=pd.Series(cells.to_dict("records")),
        suggested=cards["predicted_label"],
        quality=cards["label_quality"],
        original=cards["original"],
    )
    text = items.to_json(orient="records", double_precision=3)
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()
