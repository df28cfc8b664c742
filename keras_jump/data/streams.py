"""A `tf.data.Dataset` or a `PyDataset` as training data."""

import collections
import itertools
import math
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import numpy as np
from keras import tree

from keras_jump.backend import Nest
from keras_jump.data import inputs, readers
from keras_jump.data.arrays import ArraySource
from keras_jump.data.inputs import Rows
from keras_jump.data.labels import Classes, ClassName
from keras_jump.data.readers import ORDER_OF_CALLS, RawBatch
from keras_jump.data.record import UNSEEN, SampleRecord
from keras_jump.data.source import EpochPlan, Request, Source, interleave, split
from keras_jump.system.limits import MAX_SAMPLES, check_limit

RETAINED_BYTES = 512 << 20
COPIED_BYTES = 64 << 20  # A stream up to this size is judged from a copy, which saves reading it for that.
PARTNER_BATCHES = 16  # Partners are drawn from those in this many of the latest batches.
OWN_IDS = 'give its labels as `{"label": y, "id": row_numbers}`'


class StreamSource(Source):
    """Reads the stream once to learn its samples, then sorts each pass's rows into new, full batches.

    Every row is checked against the first pass, so that no verdict lands on another sample.
    """

    def __init__(
        self,
        stream: Any,
        classes: Classes,
        class_weight: Mapping[ClassName, float] | None,
        steps: int | None,
        shuffle: bool,
    ) -> None:
        self.stream, self.classes, self.steps, self.shuffle = stream, classes, steps, shuffle
        self.offsets: dict[int, np.ndarray] = {}
        self.class_weights: np.ndarray | None = None
        self.endless: Generator[Rows, None, None] | None = None
        self.retained: list[Rows] = []
        self._survey()
        self.wanted = np.zeros(len(self.record.labels), bool)
        self.retained_ids: np.ndarray | None = None
        if class_weight:
            self.class_weights = inputs.check_weights(classes.weights(class_weight))
        # A second look shows at once whether ids move, and whether the stream augments.
        for rows in itertools.islice(self._one_pass(None), 2):
            self.example = rows

    def _survey(self) -> None:
        ids, labels, sums, names, first_inputs = [], [], [], [], []
        seen: set[int] = set()
        size = rows = rows_without_news = bytes_read = 0
        for batch in readers.read(self.stream, self.classes):
            if batch.index is not None and "id" not in batch.extras and self.stream.num_batches is not None:
                self.offsets[batch.index] = np.arange(rows, rows + len(batch.labels))
            ids.append(self._ids(batch))
            inputs.check_finite(batch.x, ids[-1])
            labels.append(batch.labels)
            sums.append(inputs.checksums(batch.x, np.zeros(len(batch.labels), "uint32")))
            names.extend(readers.names(batch))
            if (bytes_read := bytes_read + inputs.size_in_bytes(batch.x)) <= COPIED_BYTES:
                first_inputs.append(batch.x)
            size = max(size, int(np.max(batch.extras.get("size", 0))))
            rows += len(batch.labels)
            if self.steps:  # The stream may never end: stop when it has nothing new.
                known = len(seen)
                seen.update(ids[-1].tolist())
                rows_without_news = 0 if len(seen) > known else rows_without_news + len(batch.labels)
                if len(seen) == size or rows_without_news > 2 * len(seen):
                    break
                if not size and readers.count_batches(self.stream) is None and len(ids) > 1000 * self.steps:
                    raise ValueError(f"This data set keeps giving new ids. {ORDER_OF_CALLS}")
        if not rows:
            raise ValueError("The data is empty. Pass at least one sample.")
        all_ids, all_labels = np.concatenate(ids), np.concatenate(labels)
        self.one_hot, self.rows_a_pass, self.batches_a_pass = batch.one_hot, rows, len(ids)
        self.batch_size, self.plain_steps = max(map(len, ids)), self.steps or len(ids)
        self._name_classes(all_labels, batch.extras.get("class_names"))
        if not size:
            size = int(all_ids.max()) + 1
            if size > 100 * rows + 1_000_000:
                raise ValueError(f"An id is {size - 1:,} among {rows:,} samples. Number the samples from 0.")
        check_limit("The number of samples", size, MAX_SAMPLES, "Train on a part of them.")
        self.record = SampleRecord(
            np.full(size, UNSEEN, "int32"), np.zeros(size, "uint32"), [""] * size if names else None
        )
        self._enter(all_ids, self.classes.encode(all_labels, one_hot=self.one_hot), np.concatenate(sums), names)
        distinct, uses = np.unique(self.record.checksums, return_counts=True)
        self.telling_checksums = np.r_[np.uint32(0), distinct[uses == 1]]  # Sorted, and never empty.
        self.copy = self._copy_of(first_inputs, all_ids) if bytes_read <= COPIED_BYTES else None

    def _copy_of(self, batches: list[Nest], ids: np.ndarray) -> ArraySource | None:
        """In the order of the ids, if all samples are there and have one shape."""
        labels, (distinct, firsts) = self.record.labels, np.unique(ids, return_index=True)
        if len(distinct) < len(labels) or len(set(map(_row_shapes, batches))) > 1:
            return None
        x = tree.map_structure(lambda *arrays: np.concatenate(arrays)[firsts], *batches)
        rows = Rows(x, labels, distinct.astype("int32"), np.ones(len(labels), "float32"))
        return ArraySource(rows, self.one_hot, self.batch_size, None, shuffle=False)

    def _name_classes(self, labels: np.ndarray, folders: np.ndarray | None) -> None:
        if folders is not None:
            self.classes.take_folders([name.decode() for name in folders.ravel()])
        self.classes.learn_names(labels)

    def _ids(self, batch: RawBatch) -> np.ndarray:
        if "id" in batch.extras:
            if batch.extras["id"].dtype.kind not in "iu":
                raise ValueError(f"Ids must be integers, from 0. Received ids of {batch.extras['id'].dtype}")
            return batch.extras["id"].astype("int64")
        if batch.index is None:
            raise ValueError(f"This data set has no sample ids, which the verdicts are kept under. {ORDER_OF_CALLS}")
        if batch.index not in self.offsets or len(self.offsets[batch.index]) != len(batch.labels):
            raise ValueError(f"The batches of this PyDataset are not fixed, so it needs ids: {OWN_IDS}.")
        return self.offsets[batch.index]

    def _enter(self, ids: np.ndarray, labels: np.ndarray, sums: np.ndarray, names: list[str]) -> None:
        """Records the samples that are new, and checks the labels of all."""
        record = self.record
        if (outside := (ids < 0) | (ids >= len(record.labels))).any():
            raise ValueError(
                f"The id {ids[outside][0]} is out of range for {len(record.labels):,} samples. Number the samples "
                f'from 0, and give their number as "size" beside "id" if a pass leaves some out. {ORDER_OF_CALLS}'
            )
        new = np.flatnonzero(record.labels[ids] == UNSEEN)
        record.labels[ids[new]], record.checksums[ids[new]] = labels[new], sums[new]
        if record.names is not None:
            for row in new:
                record.names[ids[row]] = names[row]
        if (changed := record.labels[ids] != labels).any():
            raise self._moved(f"The id {ids[changed][0]} came with two different labels")

    def _moved(self, evidence: str) -> ValueError:
        remedy = (
            f"A PyDataset that reorders its rows must {OWN_IDS}."
            if self.offsets
            else f"{ORDER_OF_CALLS} Nothing before `with_ids` may shuffle, and each id must be one sample's."
        )
        return ValueError(f"{evidence}, so the ids do not stay with their samples. {remedy}")

    def _one_pass(self, rng: np.random.Generator | None) -> Generator[Rows, None, None]:
        for batch in readers.read(self.stream, self.classes, rng if self.shuffle else None):
            ids, labels = self._ids(batch), self.classes.encode(batch.labels, one_hot=batch.one_hot)
            sums = inputs.checksums(batch.x, np.zeros(len(ids), "uint32"))
            self._enter(ids, labels, sums, readers.names(batch))
            if len(changed := sums[sums != self.record.checksums[ids]]):
                # Inputs may change under augmentation, but do not turn into those of other ids.
                self.record.augmented = True
                nearest = np.searchsorted(self.telling_checksums, changed) % len(self.telling_checksums)
                if len(np.unique(changed[self.telling_checksums[nearest] == changed])) > max(2, len(ids) // 2):
                    raise self._moved("Samples came back under other ids")
            weights = np.ones(len(ids), "float32") if batch.weights is None else batch.weights
            if self.class_weights is not None:
                if batch.weights is not None:
                    raise ValueError("The data set gives sample weights, so `class_weight` must be unset.")
                weights = self.class_weights[labels]
            yield Rows(batch.x, labels, ids.astype("int32"), weights)

    def _passes(self, rng: np.random.Generator) -> Generator[Rows, None, None]:
        while True:
            rows = None
            for rows in self._one_pass(rng):
                yield rows
            if rows is None:
                raise ValueError("The data set ran dry. It must give its samples again each time it is read.")

    def count_steps(self, plan: EpochPlan) -> int:
        share = plan.train[self.record.labels != UNSEEN].mean()
        if share == 1 and plan.partners is None:
            return self.plain_steps
        return self.steps or math.ceil(round(share * self.rows_a_pass) / self.trained_a_batch(plan))

    def epoch(self, plan: EpochPlan, rng: np.random.Generator) -> Iterator[Request]:
        if plan.partners is not None:
            yield from self._paired(plan, plan.partners, rng)
            return
        if self.steps and self.endless is None:
            self.endless = self._passes(rng)
        steps, queue = 0, _Queue(self.batch_size)
        for rows in self.endless or self._one_pass(rng):
            self._keep_wanted(rows)
            if plan.pad:
                requests = queue.add(rows, plan.train[rows.ids])
            else:
                requests = split(rows, np.flatnonzero(plan.train[rows.ids]), self.batch_size, pad=False)
            for request in requests:
                if steps != self.steps:
                    steps += 1
                    yield request
            if steps == self.steps:
                break
        if not self.steps:
            yield from queue.flush()

    def _paired(self, plan: EpochPlan, partners: np.ndarray, rng: np.random.Generator) -> Iterator[Request]:
        half = self.trained_a_batch(plan)
        queue, recent = _Queue(half), collections.deque[Rows](maxlen=PARTNER_BATCHES)

        def halves() -> Iterator[Request]:
            for rows in self._finite_pass(rng):
                if partners[rows.ids].any():
                    recent.append(rows[partners[rows.ids]])
                yield from queue.add(rows, plan.train[rows.ids])
            yield from queue.flush()

        for request in itertools.islice(halves(), self.steps):
            own = request.rows[np.resize(request.index, half)]
            both = Rows.concatenate([own, _drawn_from(list(recent) or [own], half, rng)])
            yield Request(both, interleave(np.arange(half), half + np.arange(half)), 2 * half)

    def _finite_pass(self, rng: np.random.Generator | None) -> Iterator[Rows]:
        """A stream that ends is read to its end, so that a PyDataset hears of that in time."""
        return itertools.islice(self._one_pass(rng), self.batches_a_pass if self.steps else None)

    def sweep(self) -> Iterator[Request]:
        if self.copy and not self.record.augmented:
            yield from self.copy.sweep()
            return
        for rows in self._finite_pass(None):
            yield Request(rows, np.arange(len(rows)), max(len(rows), self.batch_size))

    def retain(self, ids: np.ndarray) -> None:
        if ids is self.retained_ids:
            return
        row_bytes = inputs.size_in_bytes(self.example.x) / len(self.example)
        self.wanted[:], self.retained, self.retained_ids = False, [], ids
        self.wanted[ids[: int(RETAINED_BYTES / row_bytes)]] = True

    def _keep_wanted(self, rows: Rows) -> None:
        if (wanted := self.wanted[rows.ids]).any():
            self.retained.append(rows[wanted])
            self.wanted[rows.ids] = False

    def lookup(self, ids: np.ndarray) -> Iterator[Request]:
        if self.copy and not self.record.augmented:
            yield from self.copy.lookup(ids)
            return
        queue = _Queue(self.batch_size)
        for rows in self.retained:
            yield from queue.add(rows, np.isin(rows.ids, ids))
        yield from queue.flush()

    def close(self) -> None:
        if self.endless:
            self.endless.close()


class _Queue:
    """Collects chosen rows until they fill a batch."""

    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self.parts: list[Rows] = []
        self.last_full: list[Rows] = []

    def add(self, rows: Rows, chosen: np.ndarray) -> Iterator[Request]:
        if not chosen.any():
            return
        if self.parts and _row_shapes(self.parts[0].x) != _row_shapes(rows.x):
            yield from self.flush()  # Batches padded to different lengths cannot be joined.
        self.parts.append(rows if chosen.all() else rows[chosen])
        while sum(map(len, self.parts)) >= self.batch_size:
            joined = Rows.concatenate(self.parts)
            self.parts = [joined[self.batch_size :]] if len(joined) > self.batch_size else []
            self.last_full = [joined]
            yield Request(joined, np.arange(self.batch_size), self.batch_size)

    def flush(self) -> Iterator[Request]:
        if self.parts:
            spare = [rows for rows in self.last_full if _row_shapes(rows.x) == _row_shapes(self.parts[0].x)]
            count, joined = sum(map(len, self.parts)), Rows.concatenate([*self.parts, *spare])
            self.parts = []
            yield Request(joined, np.arange(count), self.batch_size, np.arange(count, len(joined)))


def _drawn_from(parts: list[Rows], count: int, rng: np.random.Generator) -> Rows:
    """Random rows of all the parts. Only those are copied."""
    ends = np.cumsum([len(part) for part in parts])
    picks = rng.integers(ends[-1], size=count)
    homes = np.searchsorted(ends, picks, "right")
    drawn = Rows.concatenate([parts[home][picks[homes == home] - ends[home]] for home in np.unique(homes)])
    return drawn[np.argsort(np.argsort(homes, kind="stable"))]


def _row_shapes(x: Nest) -> tuple[tuple[int, ...], ...]:
    return tuple(array.shape[1:] for array in tree.flatten(x))
