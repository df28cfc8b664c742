"""Splits scores in two."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture


def chance_of_lower(scores: np.ndarray, *, rounds: int, tolerance: float, added_variance: float) -> np.ndarray:
    """Each score's posterior for the lower of two Gaussians; 1 if they are too few or alike to split."""
    if len(scores) < 4 or np.ptp(scores) < 1e-9:
        return np.ones(len(scores))
    column = scores[:, None].astype("float64")
    mixture = GaussianMixture(2, max_iter=rounds, tol=tolerance, reg_covar=added_variance, random_state=0)
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):  # The methods fix the rounds.
        mixture.fit(column)
    return np.asarray(mixture.predict_proba(column)[:, mixture.means_.argmin()])
