"""A model's steps, compiled once and fed with batches."""

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from keras import ops

from keras_jump import backend
from keras_jump.backend import Nest
from keras_jump.data.source import Batch, Request
from keras_jump.table import NO_ID, Columns

if TYPE_CHECKING:
    from keras_jump.training.selective_model import SelectiveModel

PER_ROW = ("score_step", "judge_step")


class Steps:
    """Holds the compiled steps, out of the sight of Keras's attribute tracking."""

    def __init__(self, model: "SelectiveModel", loss_names: Sequence[str]) -> None:
        self.model = model
        self.compiled: dict[str, Callable[[Sequence[Sequence[Nest]]], Nest]] = {}
        self.positions: dict[int, list[np.ndarray]] = {}
        self.rows_run: collections.Counter[str] = collections.Counter()
        self.fingerprint: list[Any] = []
        self.one_hot_metrics: dict[keras.Metric, bool] = {}
        # Parts of the loss are logged in training, yet `evaluate` must not return them.
        self.loss_parts = {name: keras.metrics.Mean(name=name) for name in loss_names}
        # For `Monitors`, of the rows that are evaluated.
        self.errors = {name: keras.metrics.Mean(name=name) for name in ("error", "bounded_loss")}

    def refresh(self) -> None:
        """Drops the compiled steps if anything that they captured has been replaced."""
        model = self.model
        captured = [*model.metrics[:1], *model.variables, *model.trainable_variables]
        captured += [model.jit_compile, model.run_eagerly, model.steps_per_execution]
        if list(map(id, captured)) != list(map(id, self.fingerprint)):
            self.compiled, self.fingerprint = {}, captured

    def load(self, requests: Sequence[Request]) -> list[list[Batch]]:
        """For each batch, the share of each replica in this process."""
        for size in {request.size for request in requests} - set(self.positions):
            self.positions[size] = backend.local_rows(self.model, size)
        batches = [[request.load(positions) for positions in self.positions[request.size]] for request in requests]
        if (tokenizing := self.model.tokenizing) is None:
            return batches
        return [[share._replace(x=tokenizing.of_batch(share.x)) for share in shares] for shares in batches]

    def run(
        self,
        name: str,
        requests: Sequence[Request],
        *,
        anonymous: bool = False,
        loaded: list[list[Batch]] | None = None,
    ) -> Nest:
        """Runs the model's step of that name on each batch, and returns the last one's outputs."""
        model = self.model
        if name not in self.compiled:
            variables = model.variables + model.metrics_variables
            variables += [v for metric in (self.loss_parts | self.errors).values() for v in metric.variables]
            if name.startswith("train"):
                variables += model.optimizer.variables
            step = getattr(model, name)
            self.compiled[name] = backend.compile_step(model, step, variables, per_row_outputs=name in PER_ROW)
        self.rows_run[name] += sum(request.size for request in requests)
        batches = loaded or self.load(requests)
        if anonymous:
            batches = [[s._replace(ids=np.full_like(s.ids, NO_ID)) for s in shares] for shares in batches]
        return self.compiled[name](batches)

    def score(self, requests: Iterable[Request], step: str) -> Columns:
        """Judges samples as if they were new, leaving the table alone. Adds their `id` and `label`."""
        parts = []
        for request in requests:
            outputs = self.run(step, [request], anonymous=True)
            part = {name: ops.convert_to_numpy(rows)[: len(request.index)] for name, rows in outputs.items()}
            parts.append({**part, "id": request.rows.ids[request.index], "label": request.rows.labels[request.index]})
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} if parts else {}
