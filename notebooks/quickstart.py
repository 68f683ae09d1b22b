"""Three fits on real data that ships with statsmodels, each timed beside numpy.linalg.lstsq."""

import time

import numpy as np
from statsmodels.datasets import co2, randhie

import gpulsq

SAMPLES, WEEKS = 100_000, 32


def timed(call):
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def warm_time(call):
    """The best of up to five calls, stopping after a second."""
    times = []
    while len(times) < 5 and sum(times) < 1:
        times.append(timed(call)[1])
    return min(times)


def compare(fit, lstsq):
    """Time two calls that return the same parameters, and return gpulsq's result."""
    result, first = timed(fit)
    expected = lstsq()
    ours, theirs = warm_time(lambda: fit().params), warm_time(lstsq)
    difference = np.abs(result.params - expected).max() / np.abs(expected).max()
    print(result.summary(), end="\n\n")
    print(f"gpulsq, first call  {1e3 * first:9.2f} ms  (with any one-off loading and compiling)")
    print(f"gpulsq, warm        {1e3 * ours:9.2f} ms")
    print(f"numpy.linalg.lstsq  {1e3 * theirs:9.2f} ms  (warm, on a ready-made design matrix)")
    if ours < theirs:
        print(f"Warm, gpulsq is {theirs / ours:.1f} times as fast.")
    else:
        print("lstsq is faster: a problem this small does not repay the fixed cost of a call.")
    print(f"The parameters differ by {difference:.0e} of the largest.")
    return result


def heading(text):
    print(f"\n\n{text}\n{'=' * len(text)}\n", flush=True)


def with_ones(X):
    return np.concatenate([np.ones_like(X[..., :1]), X], axis=-1)


def multiple_regression(backend):
    heading("1. Multiple regression: visits to a doctor in the RAND health insurance experiment")
    data = randhie.load_pandas()
    design, visits = with_ones(data.exog.to_numpy(float)), data.endog.to_numpy(float)
    compare(
        lambda: gpulsq.fit(data.exog, data.endog, backend=backend),
        lambda: np.linalg.lstsq(design, visits)[0],
    )


def polynomial(backend, years, ppm):
    heading("2. Polynomial: weekly CO2 at Mauna Loa (ppm), cubic in the years since 1980")
    design, levels = np.vander(years, 4, increasing=True), ppm.to_numpy()
    compare(
        lambda: gpulsq.fit(years, ppm, degree=3, backend=backend),
        lambda: np.linalg.lstsq(design, levels)[0],
    )


def batch(backend, years, ppm):
    heading(f"3. Batch: trend and season in {SAMPLES:,} random samples of {WEEKS} of those weeks")
    features = np.column_stack([years, np.sin(2 * np.pi * years), np.cos(2 * np.pi * years)])
    weeks = np.random.default_rng(0).integers(len(years), size=(SAMPLES, WEEKS))
    X, y = features[weeks], ppm.to_numpy()[weeks]
    designs = with_ones(X)
    result = compare(
        lambda: gpulsq.fit(X, y, backend=backend),
        lambda: np.array([np.linalg.lstsq(*pair)[0] for pair in zip(designs, y, strict=True)]),
    )
    low, high = np.percentile(result.coef[:, 0], [2.5, 97.5])
    print("lstsq takes one problem at a time, so it runs in a loop.")
    print(f"95% of the samples put the trend (x0) between {low:.2f} and {high:.2f} ppm a year.")


def main():
    gpu = gpulsq.backends()["cupy"]
    backend = "cupy" if gpu.usable else "numpy"
    if gpu.usable:
        print(f"Running on {gpu.device}. The times include copying the data to it and back.")
    else:
        print(f"Running on the CPU. For a GPU: {gpu.reason}")
    print("The first run compiles kernels, which takes some seconds; they are then kept on disk.")
    ppm = co2.load_pandas().data["co2"].dropna()
    years = ((ppm.index - np.datetime64("1980")).days / 365.25).to_series(ppm.index, "years")
    multiple_regression(backend)
    polynomial(backend, years, ppm)
    batch(backend, years, ppm)


if __name__ == "__main__":
    main()
