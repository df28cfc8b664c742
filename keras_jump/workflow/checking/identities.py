"""What tells a sample from the others wherever it stands in the data, and a run from other runs."""

import dataclasses
import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from keras_jump.workflow.options import Options
from keras_jump.workflow.reading.samples import Samples

# A run that an earlier release began may now need one of these options to read the same data.
SHOWN_BY_THE_DATA = ("image_column", "labels_from", "encoding", "sheet", "header")


def identified(samples: Samples) -> Samples:
    """Adds the fingerprints and source labels to samples that have been inspected."""
    # With a letter in front, no spreadsheet takes one for a number.
    fingerprints = [f"f{digest:016x}" for digest in samples.content.digests().astype("uint64").tolist()]
    return dataclasses.replace(samples, fingerprints=np.array(fingerprints, object), source_labels=samples.labels)


def identity_columns(samples: Samples) -> pd.DataFrame:
    """What the files that we write say of each sample, so that a decision can find it again."""
    key = {"key": samples.key.values} if samples.key else {}
    return pd.DataFrame({**key, "fingerprint": samples.fingerprints, "source_label": samples.source_labels})


def run_identity(options: Options, parts: Sequence[tuple[Samples, np.ndarray]]) -> str:
    """Equal for the same data, labels and options. Run folders hold it, so the recipe must not change.

    Args:
        parts: The training samples and any test samples, each with the mask of those that are confirmed.
    """
    changed = {name: value for name, value in vars(options).items() if value and value != getattr(Options, name)}
    changed = {name: value for name, value in changed.items() if name not in SHOWN_BY_THE_DATA}
    digest = hashlib.blake2b(repr(sorted((k, str(value)) for k, value in changed.items())).encode(), digest_size=12)
    found = []
    for part, _ in parts:
        held, facts = part.content.identity()
        digest.update(repr([part.ids.tolist(), part.labels.tolist()]).encode())
        digest.update(held)
        found.append(facts)
    digest.update(found[0] + parts[0][1].tobytes())
    digest.update(b"".join(confirmed.tobytes() for _, confirmed in parts[1:] if confirmed.any()))
    return digest.hexdigest()
