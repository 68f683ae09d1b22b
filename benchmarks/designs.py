"""Seeded imitations of real designs."""

import numpy as np

from benchmarks.problems import Problem


def radar_network(pixels: int, dates: int = 98, neighbours: int = 5) -> Problem:
    """Each row is the difference between two nearby dates, and the first date is the datum."""
    rng, identity = np.random.default_rng(0), np.eye(dates)
    steps = range(1, neighbours + 1)
    X = np.concatenate([identity[step:] - identity[:-step] for step in steps])[:, 1:]
    motion = rng.standard_normal((dates - 1, pixels)).cumsum(axis=0)
    y = X @ motion + rng.standard_normal((len(X), pixels)) / 3
    return Problem(X, y, weights=rng.uniform(0.05, 1, y.shape), intercept=False)


def diffusion_tensors(voxels: int) -> Problem:
    """Log signals for one plain scan and 64 directions, weighted by their squared plain fit."""
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((65, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    i, j = np.tril_indices(3)
    strength = np.r_[0.0, rng.uniform(985, 1005, 64)][:, None]
    X = -strength * directions[:, i] * directions[:, j] * np.where(i == j, 1, 2)
    tensors = 8e-4 * (i == j)[:, None] + 1e-4 * rng.standard_normal((6, voxels))
    y = 6 + X @ tensors + rng.standard_normal((65, voxels)) / 20
    design = np.column_stack([np.ones(65), X])
    return Problem(X, y, weights=np.exp(2 * design @ (np.linalg.pinv(design) @ y)))


def industries(dates: int, one_absent: bool, firms: int = 1400) -> tuple[Problem, np.ndarray]:
    """Returns on 50 industry dummies, and the date of each row."""
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(dates), firms)
    industry = rng.integers(51, size=len(labels))
    if one_absent:
        industry[industry == labels % 50 + 1] = 0
    X = np.eye(51)[industry][:, 1:].copy()
    return Problem(X, X @ rng.standard_normal(50) + rng.standard_normal(len(X))), labels


def calibration() -> Problem:
    """An instrument's slightly curved response at 30 points, with little noise."""
    x = np.linspace(10, 300, 30)
    y = 0.4 + 0.02 * x + 3e-6 * x**2 + np.random.default_rng(0).standard_normal(30) / 500
    return Problem(x[:, None], y, degree=2)
