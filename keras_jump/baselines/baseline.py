"""The base of the compared methods, and of a researcher's own."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_jump import backend
from keras_jump.backend import Tensor
from keras_jump.baselines.networks import Networks
from keras_jump.data.labels import Classes, ClassName
from keras_jump.data.record import UNSEEN
from keras_jump.data.source import Batch, EpochPlan, Source
from keras_jump.engine import storage
from keras_jump.engine.averaging import WeightAverage
from keras_jump.engine.base import Augment, SelectiveModel
from keras_jump.engine.method import Logs, Method
from keras_jump.engine.steps import Step
from keras_jump.engine.table import Columns, TableRows
from keras_jump.engine.updating import update_weights

PUBLISHED = "published"  # Names the method's own optimizer, so that it is known again after loading.


def cross_entropy(batch: Batch, logits: Tensor) -> Tensor:
    """Each row's loss against its given label, unweighted."""
    return -ops.take_along_axis(ops.log_softmax(logits), batch.labels[:, None], axis=1)[:, 0]


def mean_over(batch: Batch, chosen: Tensor, losses: Tensor, least: Tensor = 1.0) -> Tensor:
    """The weighted losses of the chosen rows, over their number or `least`. Padding is never chosen."""
    chosen = ops.cast(chosen, "float32") * ops.cast(batch.shares > 0, "float32")
    return ops.sum(chosen * batch.weights * losses) / ops.maximum(ops.sum(chosen), least)


class Baseline(SelectiveModel, Method):
    """A method for noisy labels. As it stands, it trains on the rows whose flag is set, and sets all flags.

    A subclass overrides `objective` to choose within a batch, or `select` to choose between
    epochs, and extends `Options` with its settings. examples/own_method.py is a whole one.

    Args:
        backbone: Any Keras model that gives features. It is trained in place.
        num_classes: The number of classes. Not needed with `class_names`.
        peer: The second backbone of a two-network method. By default, a copy with new random weights.
        augment: For images: `"weak"` (crop and flip), `"strong"`, `True` for blended views, or a Keras layer.
        class_names: The labels, in the order of `predict`'s columns.
        seed: Governs the heads' initial weights, the shuffling and the augmentation.
        **options: The fields of the method's `Options`.

    Example:

    ```python
    model = kj.baselines.CoTeaching(backbone, 10, noise_rate=0.5)
    model.compile(metrics=["accuracy"])  # With no optimizer, the published one and its schedule.
    model.fit(x, y, epochs=200)
    ```
    """

    @dataclasses.dataclass(frozen=True)
    class Options:
        """The defaults are Co-teaching's recipe. Points in time are shares of the first run's epochs.

        Attributes:
            optimizer: `"adam"`, or `"sgd"` with momentum 0.9.
            weight_decay: Added to the gradient, as in PyTorch.
            decay_from: From here the rate falls evenly to 0, and Adam's `beta_1` is 0.1.
            drops: At each of these the rate is multiplied by `drop_factor`.
            average_momentum: Of a moving average of the weights, which then predicts, as `JumpTeacher`'s does.
        """

        optimizer: str = "adam"
        learning_rate: float = 1e-3
        weight_decay: float = 0.0
        batch_size: int = 128
        decay_from: float = 0.4
        drops: Sequence[float] = ()
        drop_factor: float = 0.1
        average_momentum: float = 0.0

    options: Any

    def __init__(
        self,
        backbone: keras.Model,
        num_classes: int | None = None,
        *,
        peer: keras.Model | None = None,
        augment: Augment = False,
        class_names: Sequence[ClassName] | None = None,
        seed: int | None = None,
        name: str | None = None,
        dtype: str | None = None,
        **options: Any,
    ) -> None:
        if unknown := set(options) - set(known := self.option_names()):
            raise ValueError(f"{type(self).__name__} has no option {min(unknown)!r}. It has {', '.join(known)}.")
        classes, chosen = Classes(num_classes, class_names), self.Options(**options)
        super().__init__(backbone, classes, seed, WeightAverage(chosen.average_momentum), name=name, dtype=dtype)
        self.options = chosen
        self._default_batch_size = self.options.batch_size
        trained, voters = self.count_networks()
        if trained == 2 and peer is None:
            peer = keras.models.clone_model(backbone)
            peer.name += "_peer"
        steps = self._more_steps()
        self._wrap(Networks([backbone, peer][:trained], classes.count, voters, self.seed), augment, steps)

    def _more_steps(self) -> dict[str, Step]:
        return {"judge_step": self.judge_step}

    @property
    def _method(self) -> Method:
        return self

    @classmethod
    def option_names(cls) -> list[str]:
        """The fields of `Options`."""
        return [field.name for field in dataclasses.fields(cls.Options)]

    def count_networks(self) -> tuple[int, int]:
        """How many networks train, and how many of them predict."""
        return 1, 1

    def objective(self, batch: Batch, logits: list[Tensor], stored: TableRows) -> tuple[Tensor, TableRows]:
        """The loss of a batch, given each network's logits and the table's rows, and the columns to write back."""
        return mean_over(batch, stored["flags"][:, 0], cross_entropy(batch, logits[0])), {}

    def select(self, source: Source, epoch: int) -> np.ndarray | None:
        """Runs before each epoch. Returns the mask of the samples to forward in it, or `None` for all."""
        return None

    def rate_at(self, epoch: int) -> float:
        """The published learning rate."""
        options, left = self.options, self.epochs - epoch
        decayed = np.clip(left / max(1, self.epochs - self.epoch_at(options.decay_from)), 0, 1)
        drops = sum(epoch >= self.epoch_at(share) for share in options.drops)
        return float(options.learning_rate * decayed * options.drop_factor**drops)

    @property
    def epochs(self) -> int:
        """The length of the run, which schedules scale to."""
        return int(self.state.run.get("epochs"))

    def epoch_at(self, share: float) -> int:
        """The epochs in a share of the run. A phase that exists lasts at least one."""
        return max(1, round(share * self.epochs)) if share else 0

    def judge_all(self, source: Source) -> tuple[np.ndarray, Columns]:
        """The ids of all samples, and `judge_step`'s columns with `label` for them."""
        judged = self._steps.score(source.sweep(), "judge_step")
        return judged["id"], judged

    def judge_step(self, batch: Batch) -> TableRows:
        """Each network's loss on unaugmented rows, `(batch, networks)`, in inference mode."""
        return {"losses": ops.stack([cross_entropy(batch, net(batch.x)) for net in self._network.members], axis=1)}

    def train_step(self, batch: Batch) -> dict[str, Tensor]:
        batch = self._training_view(batch)
        stored = self.state.table.read(batch.ids)

        def objective() -> tuple[Tensor, None, Any]:
            logits = [member(batch.x, training=True) for member in self._network.members]
            loss, written = self.objective(batch, logits, stored)
            return self._decayed(loss, self), None, (loss, written, ops.softmax(logits[0]))

        (loss, written, probabilities), added = update_weights(self, self.state, batch, objective)
        self.state.table.write(batch.ids, {name: ops.cast(values, "float32") for name, values in written.items()})
        return self._logs.track(batch, ops.ones_like(batch.shares) * (loss + added), probabilities)

    def _decayed(self, loss: Tensor, trained: keras.Layer) -> Tensor:
        """A replica's part of the loss, with the published weight decay."""
        if self.options.weight_decay and self._has_published_optimizer:
            loss += self.options.weight_decay / 2 * sum(ops.sum(ops.square(w)) for w in trained.trainable_weights)
        return loss / backend.replica_count(self)

    def compile(self, optimizer: Any = None, *args: Any, **kwargs: Any) -> None:
        """As `keras.Model.compile`. With no optimizer, the method's published one, with its schedule and decay."""
        if optimizer is None and self.options.optimizer == "sgd":
            optimizer = keras.optimizers.SGD(self.options.learning_rate, momentum=0.9, name=PUBLISHED)
        elif optimizer is None:
            optimizer = keras.optimizers.Adam(self.options.learning_rate, epsilon=1e-8, name=PUBLISHED)
        super().compile(optimizer, *args, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self.optimizer.build(self.trainable_variables)

    @property
    def _has_published_optimizer(self) -> bool:
        return bool(backend.inner_optimizer(self.optimizer).name == PUBLISHED)

    def _follow_schedule(self, epoch: int) -> None:
        optimizer = backend.inner_optimizer(self.optimizer)
        optimizer.learning_rate = self.rate_at(min(epoch, self.epochs - 1))
        beta_1 = 0.1 if self.options.decay_from < 1 and epoch >= self.epoch_at(self.options.decay_from) else 0.9
        if getattr(optimizer, "beta_1", beta_1) != beta_1:
            optimizer.beta_1 = beta_1
            self._steps.compiled.clear()  # They hold the old value.

    def blank_row(self) -> dict[str, np.ndarray]:
        """The table's columns, as float32 values for a sample that has not been seen."""
        return {"flags": np.ones(len(self._network.members), "float32")}

    def blank_run(self) -> dict[str, np.ndarray]:
        return {**super().blank_run(), "epochs": np.zeros((), "float32"), "selecting": np.ones((), "float32")}

    def begin_run(self, epochs: int, confirmed: np.ndarray | None) -> None:
        self._confirm(confirmed)
        if self.state.epochs_done == 0:
            self.state.run.put(epochs=epochs)

    def _confirm(self, confirmed: np.ndarray | None) -> None:
        if confirmed is not None:
            raise ValueError(f"{type(self).__name__} has no use for `trusted`. Leave it unset.")

    def plan_epoch(self, source: Source, rng: np.random.Generator, epochs_left: int) -> list[EpochPlan]:
        epoch = self.state.epochs_done
        if self._has_published_optimizer:
            self._follow_schedule(epoch)
        self.state.run.put(selecting=epoch >= self.epoch_at(getattr(self.options, "warmup", 0)))
        chosen = self.select(source, epoch)
        return [EpochPlan(np.ones(self.state.table.size, bool) if chosen is None or not chosen.any() else chosen)]

    def review_epoch(self, source: Source) -> Logs:
        self.state.average.keep()
        flags = self.state.table.column("flags")[source.record.labels != UNSEEN] > 0
        logs = {"trusted": float(flags[:, 0].mean())}
        if flags.shape[1] == 2:
            logs["networks_iou"] = float(flags.all(axis=1).sum() / max(1, flags.any(axis=1).sum()))
        return logs

    @property
    def selected(self) -> np.ndarray:
        """For each id, whether the first network's last choice included it."""
        return np.asarray(self.state.table.column("flags")[:, 0] > 0)

    def get_config(self) -> dict[str, Any]:
        peer = next((member.backbone for member in self._network.members[1:]), None)
        config = storage.config_of(self, self.state, backbone=self.backbone, augment=self.augmentation, peer=peer)
        return {**config, **dataclasses.asdict(self.options)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**storage.arguments_from(config, "backbone", "augment", "peer"))


register = keras.saving.register_keras_serializable(package="keras_jump")
