"""A loaded fit does all that the saved one did, and a bad file is refused by name."""

import datetime
import decimal
import enum
import json
import os
import pickle
import uuid
import warnings
from pathlib import Path

import astropy.units as u
import cftime
import jax
import numpy as np
import pandas as pd
import pytest
from harness import host, on_quick_routes
from numpy.testing import assert_allclose, assert_array_equal
from stored import DATES, FIRMS, FRAME, MODELS, ROWS, SHOPS, SPIKED, TARGETS, Y, fitted, wiggle

import gpulsq

STORED = Path(__file__).parent / "stored"
NUMBERS = "params status nobs rank dof rss sigma r2 r2_adj aic bic cond degree stderr cov pvalues"
NUMBERS += " chi2_pvalue scale iterations"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def reloaded(fit, path):
    fit.save(path)
    return gpulsq.load(path)


def answers(fit, X, y, **given):
    """All that a fit says, with the message in place of anything that it refuses."""
    groups = {"groups": given["groups"]} if "groups" in given else {}
    questions = {name: lambda name=name: getattr(fit, name) for name in NUMBERS.split()} | {
        "predict": lambda: fit.predict(X, **groups),
        "lagged": lambda: fit.predict(X, lag=1),
        "interval": lambda: fit.interval(X, 0.9, "observation", **given),
        "residuals": lambda: fit.residuals(X, y, **groups),
        "influence": lambda: fit.influence(X, y, **given),
        "loss_weights": lambda: fit.loss_weights(X, y, **given),
        "f_test": lambda: fit.f_test(np.eye(len(fit.names))[-1:]),
        "last": lambda: fit[(-1,) * len(fit.shape)].params,
    }
    found = {}
    for name, ask in questions.items():
        try:
            found[name] = np.asarray(ask(), float)
        except ValueError as error:
            found[name] = str(error)
    return found


def assert_same(loaded, fit, X, y, rtol=0.0, **given):
    assert (loaded.shape, loaded.names, loaded.backend) == (fit.shape, fit.names, "numpy")
    ours, theirs = (answers(each, X, y, **given) for each in (loaded, fit))
    assert not isinstance(theirs["predict"], str)
    for name, expected in theirs.items():
        if isinstance(expected, str):
            assert ours[name] == expected
        else:
            assert_allclose(ours[name], expected, rtol, rtol / 100, err_msg=name)
    tables = (each.to_frame(long=True).reset_index(drop=True) for each in (loaded, fit))
    pd.testing.assert_frame_equal(*tables, rtol=rtol, atol=rtol / 100, check_dtype=not rtol)
    assert rtol or (loaded.method, str(loaded.summary())) == (fit.method, str(fit.summary()))


@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_fit(name, path):
    (_, X, y, given, _), fit = MODELS[name], fitted(name)
    assert_same(reloaded(reloaded(fit, path), path), fit, X, y, **given)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("version", ["version1"])
def test_the_files_of_every_release(version, name):
    _, X, y, given, _ = MODELS[name]
    assert_same(gpulsq.load(STORED / version / f"{name}.npz"), fitted(name), X, y, 1e-6, **given)


@pytest.mark.parametrize(
    ("X", "y", "options"),
    [
        (FRAME, Y, {"degree": 0}),
        (FRAME[[]], Y, {}),
        (FRAME.astype("f4"), Y.astype("f4"), {}),
        (FRAME.assign(twice=2 * FRAME["age"]), Y, {}),
        (FRAME.assign(one=1.0), Y, {"intercept": False}),
        (SHOPS, Y, {"intercept": False, "degree": 2}),
        (SHOPS[["shop"]], Y, {"degree": 0}),
        (DATES, DATES - DATES[0] + pd.to_timedelta(Y, "h"), {"time_unit": "D"}),
        (DATES, Y, {"degree": 0, "harmonics": 1, "period": "100D"}),
        (wiggle(1, 5, 40), wiggle(2, 5), {}),
        (wiggle(1, 5, 40), wiggle(2, 5), {"ridge": 1}),
        (FRAME, SPIKED, {"loss": gpulsq.Clip(2.5), "max_iter": 1}),
        (FRAME[:2], Y[:2], {"min_rows": 5}),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_unusual_models(X, y, options, path):
    with warnings.catch_warnings(action="ignore", category=gpulsq.RankWarning):
        fit = gpulsq.fit(X, y, **options)
    assert_same(reloaded(fit, path), fit, X, y)


def test_streams_and_problems_that_share_their_storage(path):
    stream = gpulsq.Accumulator(degree=2)
    stream.update(SHOPS, Y)
    assert_same(reloaded(stream.result(), path), stream.result(), SHOPS, Y)
    X, y, groups = wiggle(1, 4000, 60), wiggle(2, 4000), np.maximum(np.arange(4000), 99)
    fits = gpulsq.fit_groups(X, y, groups)
    assert_same(reloaded(fits, path), fits, X, y, groups=groups)
    assert path.stat().st_size < 200_000


def test_a_selection(path):
    windows = gpulsq.fit_rolling(FRAME, TARGETS, 8, groups=FIRMS, missing="drop").get_group("bolt")
    assert_same(reloaded(windows, path), windows, FRAME[1::3], TARGETS[1::3])
    assert_same(reloaded(windows[-1, 1], path), windows[-1, 1], FRAME, Y)


@on_quick_routes(jitted=False)
def test_a_fit_from_any_backend_loads_on_numpy(route, path):
    X, y = wiggle(1, 3, 20, 2), wiggle(2, 3, 20)
    fit = route.fit(X, y)
    loaded = reloaded(fit, path)
    assert type(loaded.params) is np.ndarray
    assert_array_equal(loaded.params, host(fit.params))
    assert_allclose(loaded.interval(X), [host(end) for end in fit.interval(route.array(X))], 1e-12)


def test_the_axes_of_vmap_become_the_batch(path):
    X, y = wiggle(1, 3, 20, 2), wiggle(2, 3, 20, 2)
    with jax.enable_x64(True):
        loaded = reloaded(jax.vmap(gpulsq.fit)(X, y), path)
        with pytest.raises(TypeError, match="save needs the numbers"):
            jax.jit(lambda X, y: gpulsq.fit(X, y).save(path))(X, y)
    assert_same(loaded, gpulsq.fit(X, y), X, y, 1e-9)


def test_kinds_are_remembered(path):
    loaded = reloaded(gpulsq.fit(wiggle(1, 9) * u.m, wiggle(2, 9) * u.s), path)
    with pytest.raises(ValueError, match="'km'"):
        loaded.predict([1.0] * u.km)
    days = [cftime.Datetime360Day(2000 + year, 1 + year, 30) for year in range(9)]
    fit = gpulsq.fit(days, wiggle(2, 9), harmonics=1)
    assert_array_equal(reloaded(fit, path).predict(days), fit.predict(days))
    with pytest.raises(ValueError, match="360_day"):
        gpulsq.load(path).predict(DATES)


@pytest.mark.parametrize(
    "labels",
    [
        ["", "é\0", "<b>"],
        [2**70, 2**70 + 1, 3],
        [-np.inf, 0.1, 0.1 + 1e-16],
        [b"a", b"\xff", b""],
        list(map(decimal.Decimal, ["1.10", "1.2", "1e30"])),
        [uuid.UUID(int=number) for number in range(3)],
        [datetime.date(2020, 1, day) for day in (1, 2, 3)],
        [datetime.time(hour) for hour in range(3)],
        [datetime.timedelta(days) for days in range(3)],
        [cftime.DatetimeNoLeap(year, 1, 1) for year in (1, 2, 3)],
        pd.period_range("2020", periods=3, freq="Q"),
        pd.cut([0.5, 1.5, 2.5], [0, 1, 2, 3]),
        pd.interval_range(pd.Timestamp("2020-03-01", tz="Europe/Paris"), periods=3, freq="MS"),
        pd.interval_range(pd.Timestamp("2020-03-01", tz="dateutil/Europe/Paris"), periods=3),
        [np.timedelta64(days, "D") for days in range(3)],
        [("a", 1), ("a", 2), ("b", 1)],
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_labels_keep_their_type(labels, path):
    groups = pd.Series(list(labels) * (ROWS // 3), dtype=object)
    fits = gpulsq.fit_groups(FRAME, Y, groups)
    loaded = reloaded(fits, path)
    assert loaded.groups.dtype == fits.groups.dtype and list(loaded.groups) == list(fits.groups)
    assert_array_equal(*(each.predict(FRAME, groups=groups) for each in (loaded, fits)))


def test_labels_that_would_need_a_pickle_are_refused(path):
    class Grade(enum.Enum):
        A = 1

    with pytest.raises(TypeError, match="Grade cannot be saved"):
        gpulsq.fit_groups(FRAME, Y, [Grade.A] * ROWS).save(path)
    assert not os.listdir(path.parent)


@pytest.mark.parametrize("fault", [KeyboardInterrupt, OSError(28, "No space left on device")])
def test_an_interrupted_save_leaves_the_old_file(fault, path, monkeypatch):
    def interrupted(file, *_, **__):
        file.write(b"half")
        raise fault

    fitted("single").save(path)
    old = path.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", interrupted)
    with pytest.raises((KeyboardInterrupt, OSError)):
        fitted("batch").save(path)
    assert path.read_bytes() == old and os.listdir(path.parent) == [path.name]


def test_the_path_is_used_as_it_is(tmp_path):
    path, link = tmp_path / "model", tmp_path / "latest"
    path.touch(0o600)
    link.symlink_to(path)
    fitted("single").save(str(link))
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert gpulsq.load(path).names[1] == "size"
    with pytest.raises(ValueError, match="not a regular file"):
        fitted("single").save(tmp_path)
    for call in (fitted("single").save, gpulsq.load):
        with pytest.raises(FileNotFoundError, match=r"nowhere/model'$"):
            call(tmp_path / "nowhere" / "model")


def test_no_damage_goes_unnoticed(path):
    fit = fitted("keys")
    fit.save(path)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for length in (0, 3, 100, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"model\.npz' is damaged: it ends too soon"):
            gpulsq.load(path)
    for place in rng.integers(0, len(whole), 400):
        flipped = bytes([whole[place] ^ 1 << rng.integers(8)])
        path.write_bytes(whole[:place] + flipped + whole[place + 1 :])
        try:
            loaded = gpulsq.load(path)
        except ValueError as error:
            assert "model.npz' is damaged" in str(error)
        else:  # a byte that means nothing, such as a date of the archive
            assert loaded.to_frame(long=True).equals(fit.to_frame(long=True))


def rewritten(path, header=None, **arrays):
    with np.load(path) as old:
        text = json.dumps(json.loads(old["header"].item()) | (header or {}))
        arrays = dict(old) | {"header": np.array(text.encode())} | arrays
    np.savez(path, **arrays)
    return path


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"header": {"version": 2, "degree": "?"}}, "has format version 2.*Upgrade gpulsq"),
        ({"header": {"format": "other"}}, "is not a file that Fit.save wrote"),
        ({"header": {"cov": "HC9"}}, "is damaged: Unknown cov"),
        ({"header": {"degree": 3}}, "is damaged: .* shape"),
        ({"header": {"arrays": ["params"]}}, "is damaged: it lacks"),
        ({"factor": np.zeros((ROWS, 1, 2))}, "is damaged: factor"),
        ({"row_group": np.full(ROWS, 3)}, "is damaged: row_group"),
        ({"status": np.full((ROWS, 1), 9, "i1")}, "is damaged: status"),
    ],
)
def test_a_file_that_contradicts_itself(changes, cause, path):
    fitted("windows").save(path)
    with pytest.raises(ValueError, match=rf"model\.npz' {cause}"):
        gpulsq.load(rewritten(path, **changes))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_foreign_files_are_refused_and_run_no_code(path):
    trap = Trap(path.with_name("sprung"))
    for write in (
        lambda: path.write_bytes(pickle.dumps(trap)),
        lambda: path.write_text("a,b\n1,2\n"),
        lambda: np.savez(path, params=np.ones(3)),
        lambda: np.savez(path, header=np.arange(3)),
    ):
        write()
        with pytest.raises(ValueError, match=r"model\.npz' is not a file that Fit\.save wrote"):
            gpulsq.load(path)
    fitted("single").save(path)
    with pytest.raises(ValueError, match="damaged"):
        gpulsq.load(rewritten(path, params=np.array([trap])))
    assert not trap.path.exists()


def test_the_manual_says_what_the_arrays_mean(path):
    fit = fitted("single")
    fit.save(path)
    with np.load(path) as file:
        a, b = ((FRAME.to_numpy() - file["centre"][0, 0]) / 2.0 ** file["exponent"][0, 0]).T
        terms, factor = np.c_[a**0, a, b, a * a, a * b, b * b], np.zeros((6, 6))
        factor[np.tril_indices(6)] = file["factor"][0, 0]
        assert_allclose(
            file["y_centre"][0] + terms @ file["centred_params"][0, 0], fit.predict(FRAME)
        )
    weighted = terms / MODELS["single"][3]["sigma"][:, None]
    assert_allclose(factor.T @ factor, np.linalg.inv(weighted.T @ weighted), 1e-9)
