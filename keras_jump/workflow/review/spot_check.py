"""The samples that are drawn at random for review. Their verdicts hold for all the others."""

import numpy as np
import pandas as pd

SIZE = 200


def order(fingerprints: pd.Series, seed: int) -> pd.Series:
    """Each sample's turn in the spot check, or -1. It goes by content, so a later run draws the same samples."""
    copies = pd.DataFrame({"content": fingerprints, "copy": fingerprints.groupby(fingerprints).cumcount()})
    lots = pd.util.hash_array(pd.util.hash_pandas_object(copies.assign(seed=seed), index=False).to_numpy())
    turns = np.argsort(np.argsort(lots))
    return pd.Series(np.where(turns < SIZE, turns, -1), fingerprints.index)
