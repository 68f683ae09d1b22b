"""What a stored model says of itself in JSON: its version, its terms and how it was fitted."""

import json
import math
import re
from fractions import Fraction
from typing import Any

from ...inputs.constraints import Constraints
from ...inputs.encoding import Encoding, needs_encoding
from ...inputs.kinds import Kind, Kinds
from ...inputs.losses import LOSSES
from ...inputs.options import COVARIANCES, Options, require_choice
from ...terms.kinds import terms_for
from ..state import Description

FORMAT, VERSION = "gpulsq", 1

Header = dict[str, Any]


class NewerVersion(Exception):
    """Its message follows the name of whatever holds the model."""


def header_of(description: Description) -> Header:
    """The entries that a file and a Dataset share."""
    terms, encoding, kinds = description.terms, description.encoding, description.kinds
    loss, constraints = description.loss, description.constraints
    header = {
        "format": FORMAT,
        "version": VERSION,
        "columns": description.feature_names,
        "column_kinds": list(map(kind_entry, kinds.features)),
        "target_kinds": list(map(kind_entry, kinds.targets)),
        "weight_kinds": list(map(kind_entry, kinds.weights)),
        "degree": (encoding or terms).degree,
        "interactions": getattr(terms, "interactions", False),
        "intercept": terms.intercept,
        "harmonics": encoding.harmonics if encoding else 0,
        "period": encoding and encoding.period and str(encoding.period),
        "time_unit": encoding.time_unit if encoding else "s",
        "dtype": "float32" if description.single_precision else "float64",
        "weighting": description.weighting,
        "cov": description.cov,
        "penalised": description.penalised,
        "loss": loss and {"name": type(loss).__name__.lower(), "c": loss.c},
        "constraints": constraints and _constraints_entry(constraints),
    }
    if description_of(header).terms != terms:
        raise TypeError(f"The stored format has no terms of the kind {type(terms).__name__}.")
    return header


def parsed(text: str | bytes) -> Header | None:
    """None if it is another program's JSON."""
    header = json.loads(text)
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        return None
    if header["version"] > VERSION:
        raise NewerVersion(
            f"has format version {header['version']}, which is newer than this release's "
            f"{VERSION}. Upgrade gpulsq."
        )
    require_choice("version", str(header["version"]), (str(VERSION),))
    return header


def description_of(header: Header) -> Description:
    """That of a single problem on NumPy."""
    flags = ("degree", "interactions", "intercept", "harmonics", "time_unit")
    options = Options(**{name: header[name] for name in flags})
    kinds = Kinds(
        *(tuple(map(kind_in, header[f"{own}_kinds"])) for own in ("column", "target", "weight"))
    )
    require_choice("weighting", header["weighting"], (None, "weights", "sigma"))
    require_choice("dtype", header["dtype"], ("float32", "float64"))
    if not re.fullmatch(r"HAC\(\d+\)", header["cov"]):
        require_choice("cov", header["cov"], (*COVARIANCES, "cluster"))
    encoding, features = None, len(kinds.features)
    if needs_encoding(options, kinds.features):
        period = Fraction(header["period"]) if options.harmonics else None
        encoding = Encoding(
            kinds.features,
            options.degree,
            options.intercept,
            options.harmonics,
            period,
            options.time_unit,
        )
        features = len(encoding.names([""] * features))
    loss, constraints = header["loss"], header["constraints"]
    return Description(
        terms=terms_for(options, features, encoding),
        batch=(),
        targets=(),
        feature_names=names_of(header["columns"], len(kinds.features)),
        target_names=None,
        single_precision=header["dtype"] == "float32",
        backend="numpy",
        engine="kernel",
        cov=header["cov"],
        weighting=header["weighting"],
        penalised=bool(header["penalised"]),
        kinds=kinds,
        encoding=encoding,
        loss=loss and type(LOSSES[loss["name"]])(loss["c"]),
        constraints=constraints and _constraints_of(constraints),
    )


def names_of(entry: Any, count: int) -> tuple[str, ...] | None:
    if entry is not None and len(entry) != count:
        raise ValueError(f"it has {len(entry)} names for {count} columns")
    return None if entry is None else tuple(map(str, entry))


def kind_entry(kind: Kind) -> Header:
    entry = {"unit": kind.unit, "calendar": kind.calendar, "levels": kind.levels}
    return {"quantity": kind.quantity} | {k: v for k, v in entry.items() if v is not None}


def kind_in(entry: Header) -> Kind:
    require_choice(
        "quantity", entry["quantity"], ("number", "time", "duration", "category", "null")
    )
    levels = tuple(entry["levels"]) if entry["quantity"] == "category" else None
    return Kind(entry["quantity"], entry.get("unit"), entry.get("calendar"), levels)


def _constraints_entry(constraints: Constraints) -> Header:
    """JSON has no infinity, so null stands for no bound."""
    lower, upper = ([None if math.isinf(end) else end for end in side] for side in constraints[:2])
    return {"lower": lower, "upper": upper, "sum_to": constraints.total}


def _constraints_of(entry: Header) -> Constraints:
    lower, upper = (
        tuple(no_bound if end is None else float(end) for end in entry[side])
        for side, no_bound in (("lower", -math.inf), ("upper", math.inf))
    )
    return Constraints(lower, upper, entry["sum_to"])
