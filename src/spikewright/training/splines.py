"""Open B-spline kernels (Fey et al. 2018, SplineCNN), evaluated once for each possible edge attribute."""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import BSpline


def spline_basis(pseudo: np.ndarray, kernel_size: Sequence[int], degree: int = 1) -> np.ndarray:
    """(points, basis functions) for coordinates from 0 to 1. The first axis varies fastest among functions."""
    basis = np.ones((len(pseudo), 1))
    for coordinates, size in zip(pseudo.T, kernel_size, strict=True):
        knots = np.arange(-degree, size + 1) / (size - degree)
        factors = BSpline.design_matrix(np.clip(coordinates, 0, 1), knots, degree).toarray()
        basis = (factors[:, :, None] * basis[:, None]).reshape(len(pseudo), -1)
    return basis
