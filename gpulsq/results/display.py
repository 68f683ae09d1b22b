"""What the `repr` and the summary of a fit say."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..numerics.trees import on_host
from ..solution.records import Status
from .export import parameter_columns
from .problems import as_numpy, keys_of
from .statistics import Statistics
from .tables import Block, Report, Table, printable

MOST_TERMS = 100
MOST_TERMS_IN_A_LINE = 6
MOST_PROBLEMS_LISTED = 12
MOST_PROBLEMS_SORTED = 100_000
PERCENTILES = (5, 25, 50, 75, 95)

STATUS_NOTES = {
    Status.RANK_DEFICIENT: "RANK_DEFICIENT: the data does not determine every parameter, and "
    "this is one of many solutions.",
    Status.TOO_FEW_ROWS: "TOO_FEW_ROWS: fewer usable rows than min_rows, so there is no answer.",
    Status.NOT_FINITE: "NOT_FINITE: the data holds NaN or infinity, so there is no answer.",
    Status.NOT_CONVERGED: "NOT_CONVERGED: it was still changing, and this is its last answer.",
}


def short(fit: Statistics) -> str:
    if not fit.has_values:
        return f"<Fit of {_count(len(fit.names), 'parameter')}, traced or without values>"
    if fit.shape:
        counts = ", ".join(
            f"{count:,} {status.name}" for status, count in _status_counts(fit).items()
        )
        return f"<Fit of {_problems(fit)}, {_count(len(fit.names), 'parameter')} each: {counts}>"
    one = fit.problem_at(0)
    terms = _fitted_terms(one)
    shown = [f"{printable(one.names[t])}={one.params[t]:.6g}" for t in terms[:MOST_TERMS_IN_A_LINE]]
    listed = ", ".join(shown) + ", ..." * (len(terms) > len(shown))
    outcome = f"r2={_share(one.r2)}" if one.status == Status.OK else Status(one.status).name
    return f"<Fit of {_count(one.nobs, 'row')}: {listed}; {outcome}>"


def summary(fit: Statistics) -> Report:
    if not fit.has_values:
        return Report(short(fit))
    if fit.shape:
        title, blocks = f"Least-squares fits of {_problems(fit)}", _many(fit)
    else:
        title, blocks = "Least-squares fit", _single(fit.problem_at(0))
        title += "".join(f" of {printable(name)}" for name in fit.description.target_names or ())
    notes = [STATUS_NOTES[status] for status in _status_counts(fit) if status != Status.OK]
    if fit.description.penalised:
        notes.append("Ridge: standard errors and tests would mislead, so there are none.")
    elif fit.description.constraints is not None:
        notes.append("Constraints: standard errors and tests would mislead, so there are none.")
    notes.append(f"method {fit.method}, backend {fit.backend}, engine {fit.engine}")
    return Report(f"{title}\n{_model(fit)}", *blocks, "\n".join(notes))


def _single(one: Statistics) -> Iterator[Block]:
    columns, terms = parameter_columns(one), _fitted_terms(one)
    letter = "z" if one.description.uses_normal else "t"
    layouts = {
        "estimate": ("estimate", ".6g"),
        "stderr": ("stderr", ".4g"),
        "statistic": (letter, ".4g"),
        "pvalue": (f"P>|{letter}|", ".3g"),
        "lower": ("2.5%", ".6g"),
        "upper": ("97.5%", ".6g"),
    }
    rows = [
        [one.names[term], *(format(columns[name][term], layouts[name][1]) for name in columns)]
        for term in terms[:MOST_TERMS]
    ]
    header = ["term", *(layouts[name][0] for name in columns)]
    if (sides := _bound_sides(one)) is not None:
        header.append("at bound")
        for row, term in zip(rows, terms, strict=False):
            row.append("lower" if sides[0][0, term] else "upper" if sides[1][0, term] else "")
    yield Table(header, rows)
    yield from _terms_left_out(len(terms))
    counts = {name: _number(getattr(one, name)) for name in ("nobs", "dof", "rank")}
    quality = {"r2": _share(one.r2), "rss": f"{one.rss:.6g}"}
    if one.description.loss is not None:
        quality |= {"scale": f"{one.scale:.4g}", "iterations": _number(one.iterations)}
    elif one.description.has_errors:  # these count every parameter as free
        quality |= {"r2_adj": _share(one.r2_adj), "sigma": f"{one.sigma:.4g}"}
        quality |= {"aic": f"{one.aic:.6g}", "bic": f"{one.bic:.6g}"}
        if one.description.weighting == "sigma":
            quality["chi2_pvalue"] = f"{one.chi2_pvalue:.3g}"
    facts = {"status": Status(one.status).name} | counts | quality
    yield Table(list(facts), [list(facts.values())])


def _many(fit: Statistics) -> Iterator[Block]:
    count = math.prod(fit.shape)
    rows = [
        [status.name, f"{n:,}", f"{n / count:.1%}"] for status, n in _status_counts(fit).items()
    ]
    yield Table(["status", "problems", "share"], rows)
    params = as_numpy(fit.params).reshape(count, -1)
    columns = list(zip(fit.names[:MOST_TERMS], params.T, strict=False))
    extra = ["degree"] * (fit.description.selects_degree) + ["nobs", "r2"]
    extra += ["scale", "iterations"] * (fit.description.loss is not None)
    columns += [(name, as_numpy(getattr(fit, name)).ravel()) for name in extra]
    status = as_numpy(fit.status).ravel()
    if count <= MOST_PROBLEMS_LISTED and len(fit.names) <= MOST_TERMS_IN_A_LINE:
        keys = keys_of(fit.description, fit.shape, np.arange(count))
        cells = [list(map(str, labels)) for _, labels in keys]
        cells += [list(map(_number, values)) for _, values in columns]
        cells += [[Status(code).name for code in status]]
        header = [name for name, _ in keys + columns]
        yield Table([*header, "status"], list(zip(*cells, strict=True)), len(keys))
    elif (solved := np.flatnonzero(status == Status.OK)).size:
        yield from _spread(columns, solved)
        yield from _terms_left_out(len(fit.names))
    if (sides := _bound_sides(fit)) is not None:
        shares = zip(fit.names[:MOST_TERMS], *(side.mean(axis=0) for side in sides), strict=False)
        rows = [[name, f"{lower:.1%}", f"{upper:.1%}"] for name, lower, upper in shares]
        yield Table(
            ["term", "at lower bound", "at upper bound"], rows[fit.description.terms.intercept :]
        )


def _bound_sides(fit: Statistics) -> list[np.ndarray] | None:
    """Whether each parameter is at its lower bound, and at its upper: (problems, parameters)."""
    if (constraints := fit.description.constraints) is None:
        return None
    params = as_numpy(fit.params).reshape(-1, len(fit.names))
    free = [np.nan] * fit.description.terms.intercept
    return [params == np.array([*free, *side], params.dtype) for side in constraints[:2]]


def _spread(columns: list[tuple[str, np.ndarray]], solved: np.ndarray) -> Iterator[Block]:
    among = f"the {_count(len(solved), 'problem')} with status OK"
    if len(solved) > MOST_PROBLEMS_SORTED:
        among = f"a random {MOST_PROBLEMS_SORTED:,} of {among}"
        solved = np.sort(np.random.default_rng(0).choice(solved, MOST_PROBLEMS_SORTED, False))

    def percentiles(values: np.ndarray) -> Any:
        values = values[~np.isnan(values)]
        if not values.size:
            return [math.nan] * len(PERCENTILES)
        return np.percentile(values, PERCENTILES, method="nearest")

    yield f"Percentiles over {among}; to_frame() lists every problem."
    rows = [[name, *map(_number, percentiles(values[solved]))] for name, values in columns]
    yield Table(["", *(f"{percent}%" for percent in PERCENTILES)], rows)


def _model(fit: Statistics) -> str:
    terms, encoding = fit.description.terms, fit.description.encoding
    degree = f"degree {(encoding or terms).degree}"
    if fit.description.selects_degree:
        chosen = "degree" if fit.shape else f"degree {on_host(fit.degree)}"
        degree = f"{chosen} chosen from 1 to {terms.degree}"
    constraints = fit.description.constraints
    traits = {
        _count(encoding.harmonics if encoding else 0, "harmonic"): encoding and encoding.harmonics,
        f"time in {encoding and encoding.time_unit}": encoding and encoding.time_unit != "s",
        "no intercept": not terms.intercept,
        "weighted": fit.description.weighting == "weights",
        "known sigma": fit.description.weighting == "sigma",
        "ridge": fit.description.penalised,
        f"{fit.description.loss} loss": fit.description.loss,
        "bounded": constraints and np.isfinite(constraints[:2]).any(),
        f"summing to {constraints and constraints.total}": constraints
        and constraints.total is not None,
        f"{fit.description.cov} errors": fit.description.has_errors and not fit.description.loss,
    }
    return ", ".join(
        [
            _count(len(fit.description.columns), "feature"),
            degree,
            *terms.traits(),
            *filter(traits.get, traits),
        ]
    )


def _fitted_terms(one: Statistics) -> np.ndarray:
    """The positions in `params`, without those that `select_degree` padded."""
    terms = one.description.terms
    return np.flatnonzero(terms.degrees[terms.first :] <= max(one.degree, 1))


def _terms_left_out(terms: int) -> Iterator[str]:
    if terms > MOST_TERMS:
        yield f"... and {_count(terms - MOST_TERMS, 'more term')}; to_frame() has them all."


def _status_counts(fit: Statistics) -> dict[Status, int]:
    counts = np.bincount(as_numpy(fit.status).ravel())
    return {Status(code): int(count) for code, count in enumerate(counts) if count}


def _problems(fit: Statistics) -> str:
    if fit.groups is not None and len(fit.shape) == 1:
        return _count(fit.shape[0], "group")
    return _count(math.prod(fit.shape), "problem") + f" in shape {fit.shape}" * (len(fit.shape) > 1)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * int(number != 1)


def _number(value: Any) -> str:
    return f"{value:,}" if isinstance(value, np.integer) else f"{value:.6g}"


def _share(r2: float) -> str:
    """With enough digits to tell a close fit from an exact one."""
    nines = int(-math.log10(1 - r2)) if 0 < r2 < 1 else 0
    return f"{r2:.{min(max(nines + 2, 4), 15)}g}"
