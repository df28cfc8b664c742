"""A model's steps, compiled once and fed with batches."""

import collections
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_jump import backend
from keras_jump.backend import Nest
from keras_jump.data.source import Batch, Request
from keras_jump.engine.metrics import Metrics
from keras_jump.engine.table import Columns

PER_ROW = ("score_step", "watch_step", "judge_step")
Step = Callable[[Batch], Nest]


class Steps:
    """Runs functions that take a `Batch` and assign the model's variables directly, on every backend.

    Args:
        functions: By name. Those whose name starts with `train` use the optimizer, and those of `PER_ROW`
            return a row for each sample.
        on_host: What inputs need before a compiled step can take them.
    """

    def __init__(
        self,
        model: keras.Model,
        metrics: Metrics,
        functions: Mapping[str, Step],
        on_host: Callable[[Nest], Nest] | None = None,
    ) -> None:
        self.model, self.metrics, self.functions, self.on_host = model, metrics, functions, on_host
        self.compiled: dict[str, Callable[[Sequence[Sequence[Nest]]], Nest]] = {}
        self.captured: list[Any] = []
        self.positions: dict[int, list[np.ndarray]] = {}
        self.fed_directly: keras.Layer | None = None  # The backbone, if the steps give it the inputs unchanged.
        self.rows_run: collections.Counter[str] = collections.Counter()

    def refresh(self) -> None:
        """Drops the compiled steps if anything that they captured has been replaced."""
        model = self.model
        captured = [*model.metrics[:1], *model.variables, *model.trainable_variables]
        captured += [model.jit_compile, model.run_eagerly, model.steps_per_execution]
        if list(map(id, captured)) != list(map(id, self.captured)):
            self.compiled, self.captured = {}, captured

    def load(self, requests: Sequence[Request]) -> list[list[Batch]]:
        """For each batch, the share of each replica in this process."""
        for size in {request.size for request in requests} - set(self.positions):
            self.positions[size] = backend.local_rows(self.model, size)
        sparse = self.fed_directly is not None and backend.takes_sparse(self.model, self.fed_directly)
        batches = [[r.load(positions, keep_sparse=sparse) for positions in self.positions[r.size]] for r in requests]
        if self.on_host is None:
            return batches
        return [[share._replace(x=self.on_host(share.x)) for share in shares] for shares in batches]

    def run(
        self,
        name: str,
        requests: Sequence[Request],
        loaded: list[list[Batch]] | None = None,
    ) -> Nest:
        """Runs the step of that name on each batch, and returns the last one's outputs."""
        model = self.model
        if name not in self.compiled:
            variables = model.variables + self.metrics.variables
            if name.startswith("train"):
                variables += model.optimizer.variables
            step = self.functions[name]
            self.compiled[name] = backend.compile_step(model, step, variables, per_row_outputs=name in PER_ROW)
        self.rows_run[name] += sum(request.size for request in requests)
        return self.compiled[name](loaded or self.load(requests))

    def score(self, requests: Iterable[Request], step: str) -> Columns:
        """The columns that a step of `PER_ROW` gives for these samples, with their `id` and `label`."""
        self.refresh()
        # Nothing is read back until all are under way, or a GPU would wait for the host after each batch.
        started = [(self.run(step, [r]), r.rows.ids[r.index], r.rows.labels[r.index]) for r in requests]
        parts = [
            {name: ops.convert_to_numpy(rows)[: len(ids)] for name, rows in outputs.items()}
            | {"id": ids, "label": labels}
            for outputs, ids, labels in started
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} if parts else {}
