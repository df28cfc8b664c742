"""The methods that the paper compares with, each a Keras model with `JumpTeacher`'s `fit`."""

from keras_jump.baselines.baseline import Baseline, cross_entropy, mean_over
from keras_jump.baselines.co_teaching import CoTeaching, CoTeachingPlus, Decoupling, JCoTeaching
from keras_jump.baselines.divide_mix import DivideMix, JDivideMix
from keras_jump.baselines.filters import FINE, TopoFilter
from keras_jump.baselines.pencil import PENCIL
from keras_jump.baselines.references import CrossEntropy, Oracle
from keras_jump.baselines.sprl import SPRL

__all__ = [
    "FINE",
    "PENCIL",
    "SPRL",
    "Baseline",
    "CoTeaching",
    "CoTeachingPlus",
    "CrossEntropy",
    "Decoupling",
    "DivideMix",
    "JCoTeaching",
    "JDivideMix",
    "Oracle",
    "TopoFilter",
    "cross_entropy",
    "mean_over",
]
