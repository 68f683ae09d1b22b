"""The models whose files, in a folder for each format version, every later release must open.

The data comes from formulas, so that it is the same with any NumPy. Never write a folder again:
`python -m stored`, in `tests`, adds the folder of a new version.
"""

import numpy as np
import pandas as pd
import xarray as xr

import gpulsq

ROWS = 36


def wiggle(seed, *shape):
    return np.sin(np.arange(np.prod(shape)) ** 2 * (0.37 + seed)).reshape(shape)


DATES = pd.Series(pd.date_range("2020-01-01", periods=ROWS, freq="19D"), name="date")
FRAME = pd.DataFrame({"size": 1e3 + wiggle(1, ROWS), "age": wiggle(2, ROWS)})
FIRMS = pd.Series(np.array(["acme", "bolt", "crux"])[np.arange(ROWS) % 3], name="firm")
SHOPS = FRAME.assign(shop=pd.Categorical(np.array(list("abab" * 3 + "bc" * 12))))
Y = 2 * FRAME["size"] - FRAME["age"] + wiggle(3, ROWS) / 10
SPIKED = Y + 9 * (np.arange(ROWS) % 11 == 4)
TARGETS = pd.DataFrame({"u": Y, "v": (Y * FRAME["age"]).where(np.arange(ROWS) % 7 > 0)})
WEIGHTS = 2 + wiggle(4, ROWS)
QUARTERS = pd.concat([DATES.dt.to_period("Y"), FIRMS], axis=1)

# The call, X, y, the arguments that `influence` takes too, and the other options.
MODELS = {
    "single": (gpulsq.fit, FRAME, Y, {"sigma": WEIGHTS}, {"degree": 2, "interactions": True}),
    "batch": (gpulsq.fit, wiggle(5, 2, 2, 9, 2), wiggle(6, 2, 2, 9, 3), {}, {"intercept": False}),
    "gaps": (gpulsq.fit, FRAME, TARGETS, {}, {"missing": "drop", "cov": "HC3"}),
    "clusters": (gpulsq.fit, FRAME, Y, {}, {"cov": gpulsq.Cluster(np.arange(ROWS) % 6)}),
    "seasons": (
        gpulsq.fit,
        DATES,
        SPIKED,
        {},
        {"harmonics": 2, "time_unit": "year", "loss": "huber"},
    ),
    "categories": (gpulsq.fit_groups, SHOPS, Y, {"groups": np.arange(ROWS) // 12}, {}),
    "keys": (gpulsq.fit_groups, FRAME, Y, {"groups": QUARTERS}, {"cov": gpulsq.HAC(1)}),
    "bounds": (gpulsq.fit, FRAME, Y, {}, {"bounds": (0, np.inf), "sum_to": 1.5, "ridge": 0.1}),
    "degrees": (
        gpulsq.select_degree,
        FRAME["age"],
        TARGETS,
        {},
        {"max_degree": 3, "missing": "drop"},
    ),
    "windows": (
        gpulsq.fit_rolling,
        FRAME,
        Y,
        {"groups": FIRMS, "weights": WEIGHTS},
        {"window": "400D", "on": DATES, "halflife": "300D"},
    ),
}

CUBE = xr.DataArray(
    np.where(wiggle(7, ROWS, 2, 3) > -0.9, wiggle(8, ROWS, 2, 3), np.nan),
    {"time": DATES.to_numpy(), "lat": [10.0, 20.0], "lon": [1, 2, 3]},
    ("time", "lat", "lon"),
)
CUBE_OPTIONS = {"degree": 2, "harmonics": 1, "time_unit": "year", "loss": "huber"}


def fitted(name):
    call, X, y, given, options = MODELS[name]
    return call(X, y, **given, **options)
