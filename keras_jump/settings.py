"""The settings of a run, and the presets that fill them in."""

import dataclasses
import math
import numbers
from typing import Any

from keras_jump.layers.hadamard_head import default_code_length


@dataclasses.dataclass(frozen=True)
class Settings:
    """Everything that decides how a teacher trains. A saved teacher stores all of these.

    `JumpTeacher` documents those that are also its arguments. The others:

    Attributes:
        criterion: `"belief"` (docs/default-rule.md), `"semi"` (docs/semi.md) or `"single_loss"` (the paper's).
        warmup_share: Without `warmup_epochs`, the share of the run that warm-up may take.
        average_momentum: Of the moving average of the weights; 0 for none.
        members: For a backbone that holds an ensemble, the number of its members. Each sample is hidden from one
            of them, which judges it, so none has to be held out. See docs/guide.md.
        held_share: The share of the samples that is held out of training, to judge the network by.
        most_held: No more than this many are.
        rescore_rate: All samples are judged anew after at least this share of the epochs.
        most_fitted: The noise is fitted to at most this many samples.
        deviations: By how many standard errors anything must stand out, to be believed.
        flatness: The power of the beliefs by which plausible wrong labels are drawn; 0 for no such noise.
        least_sureness: The mean top belief that a network needs, for such noise to be told from its mistakes.
            Under `"semi"`, also the belief that a class needs, to be taught without a label.
        strong_gain: The log-likelihood that noise must add where the network itself could have made it appear.
        reject_below: A label with less weight than this is left out of training.
        rest_rate: The share of epochs that a mastered sample sits out.
        mixup_alpha: Under `"semi"`, mixup's shares are drawn from Beta(alpha, alpha); 0 for no mixup.
    """

    criterion: str = "belief"
    warmup_epochs: int | None = None
    warmup_share: float = 0.15
    jump_step: int = 2
    threshold: float = 0.01
    temperature: float = 2.0
    code_length: int | None = None
    head_width: int | None = None
    initial_table: str = "warmup"
    predict_with: str = "classifier"
    average_momentum: float = 0.99
    rescore_rate: float = 0.25
    rest_rate: float = 0.75
    mixup_alpha: float = 0.0
    members: int = 1
    held_share: float = 0.1
    most_held: int = 1000
    most_fitted: int = 6000
    deviations: float = 2.5
    flatness: float = 0.35
    least_sureness: float = 0.67
    strong_gain: float = 30.0
    reject_below: float = 0.25

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            _require(self, name, getattr(self, name) in choices, f"one of {choices}")
        counts = dict.fromkeys(("jump_step", "head_width", "members", "most_held", "most_fitted"), 1)
        for name, least in {"warmup_epochs": 0, "code_length": 2, **counts}.items():
            value = getattr(self, name)
            if value is not None:
                whole = isinstance(value, numbers.Integral)
                _require(self, name, whole and value >= least, f"a whole number, {least} or more")
                object.__setattr__(self, name, int(value))
        _require(self, "temperature", 0 < self.temperature < math.inf, "a positive number")
        _require(self, "threshold", self.threshold >= 0, "0 or more")
        _require(self, "rescore_rate", 0 < self.rescore_rate <= 1, "above 0 and at most 1")
        shares = "warmup_share", "held_share", "rest_rate", "reject_below", "least_sureness"
        for name in (*shares, "average_momentum", "flatness"):
            _require(self, name, 0 <= getattr(self, name) < 1, "at least 0 and below 1")
        for name in ("mixup_alpha", "deviations", "strong_gain"):
            _require(self, name, 0 <= getattr(self, name) < math.inf, "0 or more")
        alone = self.criterion == "single_loss" or self.predict_with == "hadamard"
        _require(self, "members", self.members == 1 or not alone, '1 for preset="paper" or predict_with="hadamard"')
        _require(self, "mixup_alpha", self.criterion == "semi" or not self.mixup_alpha, '0, unless preset="semi"')
        if self.criterion != "single_loss":
            # The default judges before the epoch, and has no verdicts until warm-up has given it evidence.
            _require(self, "jump_step", self.jump_step > 1, '2 or more, unless preset="paper"')
            _require(self, "initial_table", self.initial_table == "warmup", '"warmup", unless preset="paper"')


_CHOICES = {
    "criterion": ("belief", "semi", "single_loss"),
    "initial_table": ("warmup", "random", "instant"),
    "predict_with": ("classifier", "hadamard"),
}


def _require(settings: Settings, name: str, holds: bool, expected: str) -> None:
    if not holds:
        raise ValueError(f"`{name}` must be {expected}. Received: {name}={getattr(settings, name)!r}")


PRESETS = {
    "default": Settings(),
    "semi": Settings(criterion="semi", warmup_share=0.6, rest_rate=0, mixup_alpha=1.0),
    "paper": Settings(criterion="single_loss", threshold=0.001, head_width=512, average_momentum=0, rest_rate=0),
}


def resolve(preset: str | Settings, num_classes: int, **options: Any) -> Settings:
    """The preset's settings, overridden by the options that are not `None`."""
    if not isinstance(preset, Settings):
        if preset not in PRESETS:
            raise ValueError(f"`preset` must be one of {list(PRESETS)}. Received: preset={preset!r}")
        preset = PRESETS[preset]
    settings = dataclasses.replace(preset, **{name: v for name, v in options.items() if v is not None})
    return dataclasses.replace(settings, code_length=settings.code_length or default_code_length(num_classes))
