"""Robust and bounded fits of many targets, beside the batched solvers of their fields."""

from functools import partial

import numpy as np
import spams
import statsmodels.api as sm
from nrt.fit_methods import rirls
from scipy.optimize import nnls

import gpulsq
from benchmarks import by_hand
from benchmarks.case import LIBRARY, Case, Contest, Peer, faster
from benchmarks.problems import generate, scaled
from benchmarks.reference import close_to
from benchmarks.suites.speed import K, M

ROUNDS, CHECKED = 10, 20


def clouds(scale: float) -> Contest:
    problem = generate(240, 5, targets=scaled(20 * K, scale), twist="gaps")
    X, y, design = problem.X, problem.y, by_hand.with_ones(np, problem.X)
    y += 15 * (np.random.default_rng(1).random(y.shape) < 0.08)

    def of_statsmodels(column: np.ndarray) -> np.ndarray:
        model = sm.RLM(column, design, sm.robust.norms.TukeyBiweight(), missing="drop")
        return model.fit(maxiter=ROUNDS + 1, tol=-1).params[1:]

    agrees = close_to([of_statsmodels(column) for column in y.T[:CHECKED]])
    # Both count the plain fit as a round, and rirls stops too early unless its tol is negative.
    theirs = partial(rirls, design, y, maxiter=ROUNDS + 1, tol=-1)
    peer = Peer(LIBRARY, "nrt rirls", theirs, read=lambda found: found[0][1:].T, warm_up=True)
    ours = partial(gpulsq.fit, X, y, loss="bisquare", missing="drop", max_iter=ROUNDS)
    return Contest(problem.size, ours, lambda coef: agrees(coef[:CHECKED]), [peer], tolerance=1e-6)


def one_tall_problem(scale: float) -> Contest:
    problem = generate(scaled(M, scale), 4)
    X, y, design = problem.X, problem.y, by_hand.with_ones(np, problem.X)
    y[::12] += 15

    def theirs() -> np.ndarray:
        return sm.RLM(y, design).fit(conv="coefs").params[1:]

    ours, peer = partial(gpulsq.fit, X, y, loss="huber"), Peer(LIBRARY, "statsmodels", theirs)
    return Contest(problem.size, ours, close_to(theirs()), [peer], tolerance=1e-6)


def unmixing(scale: float, bands: int, members: int, pixels: int, sums_to_one: bool) -> Contest:
    rng = np.random.default_rng(0)
    spectra = np.asfortranarray(rng.random((bands, members)))
    shares = rng.dirichlet(np.full(members, 0.3), scaled(pixels, scale))
    image = (shares @ spectra.T + rng.normal(0, 0.02, (len(shares), bands))).T

    def of_scipy(count: int) -> np.ndarray:
        heavy = np.full((int(sums_to_one), 1), 1e6)  # a row that all but enforces the sum
        design = np.r_[spectra, heavy.repeat(members, 1)]
        return np.array([nnls(design, np.r_[pixel, heavy[:, 0]])[0] for pixel in image.T[:count]])

    theirs = partial(spams.lasso, image, D=spectra, lambda1=0, pos=True)
    if sums_to_one:
        theirs = partial(spams.decompSimplex, image, spectra)
    looped = max(CHECKED, len(shares) // 50)
    peers = [
        Peer(LIBRARY, "SPAMS", theirs, read=lambda found: found.toarray().T),
        Peer(LIBRARY, "SciPy nnls loop", partial(of_scipy, looped), looped / len(shares)),
    ]
    options = {"intercept": False, "bounds": (0, np.inf), "sum_to": 1 if sums_to_one else None}
    size = f"{bands} x {members}, {len(shares):,} targets"
    agrees = close_to(of_scipy(CHECKED))
    ours = partial(gpulsq.fit, spectra, image, **options)
    return Contest(size, ours, lambda coef: agrees(coef[:CHECKED]), peers, tolerance=1e-8)


CASES = [
    Case(f"bisquare, {ROUNDS} rounds, 20k targets of 240 x 5 with gaps", clouds, (faster(6),)),
    Case("Huber, one problem of 1M x 4", one_tall_problem),
    *(
        Case(
            f"{name}, 100k targets of {bands} x {members}",
            partial(unmixing, bands=bands, members=members, pixels=100 * K, sums_to_one=has_sum),
            (faster(times, "SPAMS"),),
        )
        for name, has_sum, times in (("non-negative", False, 3), ("summing to 1", True, 4))
        for bands, members in ((50, 6), (200, 20))
    ),
    Case(
        "non-negative, 5k targets of 300 x 100",
        partial(unmixing, bands=300, members=100, pixels=5 * K, sums_to_one=False),
    ),
]
