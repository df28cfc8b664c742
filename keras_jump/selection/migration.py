"""Brings the table and the run's variables of formats 1 and 2 up to date."""

import numpy as np

from keras_jump.engine.method import Arrays
from keras_jump.selection import estimating
from keras_jump.selection.evidence import TINY, Evidence
from keras_jump.selection.report import conclusions
from keras_jump.settings import Settings


def from_beliefs(stored: Arrays, blank_row: Arrays, blank_run: Arrays, settings: Settings, num_classes: int) -> Arrays:
    """Those formats kept beliefs but no report, and trained on every sample, so that none can be held out now."""
    criterion = "semi" if "run.table_share" in stored else "belief" if "run.strictness" in stored else "single_loss"
    if "table.visits" not in stored or criterion != settings.criterion:
        return stored
    size, labels = len(stored["table.visits"]), stored["ledger.labels"]
    table = {
        name: np.array(stored.get(f"table.{name}", np.broadcast_to(v, (size, *v.shape))))
        for name, v in blank_row.items()
    }
    table["belief"] = table["belief"].clip(TINY) * (stored["table.visits"] > 0)
    run = {name: stored.get(f"run.{name}", blank) for name, blank in blank_run.items()}
    if "held_share" in run:
        run["held_share"] = np.zeros((), "float32")
        table["given_share"] *= table["flags"][:, -1]  # A verdict now follows from this share.
    if len(ids := np.flatnonzero((labels >= 0) & (table["belief"][: len(labels)] > 0))):
        seen = Evidence.of({name: column[ids] for name, column in table.items()}, labels[ids], num_classes)
        noise = estimating.from_verdicts(seen, table["flags"][ids, -1] == 0, settings)
        table["quality"][ids], table["suggested"][ids] = conclusions(seen, noise.explain(seen)).values()
        run |= {"noise_rates": noise.rates, "noise_pairs": noise.pairs.as_array(num_classes)}
    others = {key: array for key, array in stored.items() if not key.startswith(("table.", "run."))}
    return others | {f"table.{name}": a for name, a in table.items()} | {f"run.{name}": a for name, a in run.items()}
