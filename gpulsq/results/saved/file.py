"""A fit as one .npz file: a JSON header and plain arrays."""

import json
import math
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...inputs.options import METHODS, require_choice, require_integer
from ...inputs.timeline import Timeline, Times
from ...numerics.trees import on_host
from ...solution.records import Status
from ..state import Description, State
from ..statistics import Statistics
from .arrays import Arrays, arrays_of, check_arrays, state_of
from .header import (
    Header,
    NewerVersion,
    description_of,
    header_of,
    kind_entry,
    kind_in,
    names_of,
    parsed,
)
from .labels import labels_of, stored_labels

ZIP_START = b"PK\x03\x04"
# What zipfile, NumPy and the checks here raise for bytes that make no sense.
FAULTS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, TypeError, LookupError, ArithmeticError, AttributeError),
)


def write(fit: Statistics, path: str | os.PathLike[str]) -> None:
    description, timeline = fit.description, fit.description.timeline
    state = on_host(fit._state._replace(method=None))
    arrays = arrays_of(description, state)
    header = header_of(description) | {
        "batch": fit.shape[: len(fit.shape) - len(description.targets)],
        "targets": description.targets,
        "target_names": description.target_names,
        "method": fit.method,
        "engine": fit.engine,
        "rolling": timeline is not None,
        "keys": None,
        "on": None,
    }
    if state.slots is not None:
        arrays["set"] = state.slots.astype("i8")
    if labels := description.groups or (timeline and timeline.labels):
        header["keys"], keys = stored_labels(labels)
        arrays |= keys
    if timeline is not None:
        arrays |= {
            "row_group": timeline.codes.astype("i8"),
            "row_step": timeline.steps.astype("i8"),
        }
        if (times := timeline.times) is not None:
            header["on"] = {"name": times.name, "kind": kind_entry(times.kind)}
            arrays["row_on"] = times.values
    text = json.dumps(header | {"arrays": list(arrays)}, default=np.generic.item)
    with _replacing(Path(path)) as file:
        np.savez(file, header=np.array(text.encode()), **arrays)  # type: ignore[arg-type]


def read(path: str | os.PathLike[str]) -> tuple[Description, State]:
    name = repr(os.fspath(path))
    with open(path, "rb") as file:
        try:
            if contents := _contents(file):
                return _assembled(*contents)
        except NewerVersion as error:
            raise ValueError(f"{name} {error}") from None
        except FAULTS as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise ValueError(f"{name} is damaged: {cause or 'it ends too soon'}.") from error
    raise ValueError(
        f"{name} is not a file that Fit.save wrote. A result of gpulsq.xarray.fit opens in xarray."
    )


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once all of it is on disk."""
    path = path.resolve()  # a link goes on pointing at it
    if path.exists() and not path.is_file():
        raise ValueError(f"{str(path)!r} is not a regular file, so save cannot replace it.")
    draft = path.with_name(f".gpulsq-{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        error.filename = str(path)  # the caller knows nothing of the draft
        del error.filename2
        raise
    finally:
        draft.unlink(missing_ok=True)


def _contents(file: BinaryIO) -> tuple[Header, Arrays] | None:
    """None for a file of some other kind."""
    start = file.read(len(ZIP_START))
    if not zipfile.is_zipfile(file):
        if ZIP_START.startswith(start):
            raise EOFError("it ends too soon")
        return None
    with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        if member := archive.zip.testzip():  # type: ignore[union-attr]
            raise ValueError(f"{member} does not match its checksum")
        text = np.asarray(archive.get("header"))
        is_json = text.dtype.kind == "S" and text.shape == () and text.item().startswith(b"{")
        if not is_json or (header := parsed(text.item())) is None:
            return None
        return header, {name: archive[name] for name in header["arrays"]}


def _assembled(header: Header, arrays: Arrays) -> tuple[Description, State]:
    batch, targets = tuple(header["batch"]), tuple(header["targets"])
    for length in batch + targets:
        require_integer("each length", length, least=1)
    require_choice("method", header["method"], METHODS)
    require_choice("engine", header["engine"], ("kernel", "array"))
    count = math.prod(batch)
    labels = header["keys"] and labels_of(header["keys"], arrays)
    description = description_of(header)._replace(
        batch=batch,
        targets=targets,
        target_names=names_of(header["target_names"], math.prod(targets)),
        engine=header["engine"],
        selects_degree="degree" in arrays,
    )
    if header["rolling"]:
        description = description._replace(timeline=_timeline_of(header, arrays, labels, count))
    elif labels and labels.values.shape != batch:
        raise ValueError(f"it has {len(labels.values)} labels for {count} groups")
    else:
        description = description._replace(groups=labels)
    sets = len(arrays["status"]) if "set" in arrays else count
    check_arrays(description, arrays, sets)
    _checked_integers(arrays, "status", arrays["status"].shape, range(len(Status)))
    slots = _checked_integers(arrays, "set", (count,), range(sets)) if "set" in arrays else None
    method = np.int8(METHODS.index(header["method"]))
    return description, state_of(arrays)._replace(method=method, slots=slots)


def _timeline_of(header: Header, arrays: Arrays, labels: Any, rows: int) -> Timeline:
    codes = _checked_integers(
        arrays, "row_group", (rows,), range(-1, len(labels.values) if labels else 1)
    )
    steps = _checked_integers(arrays, "row_step", (rows,), range(1 << 62))
    times = None
    if on := header["on"]:
        times = Times(arrays["row_on"].reshape(rows), kind_in(on["kind"]), on["name"])
    return Timeline.of_rows(codes, steps, labels, times)


def _checked_integers(
    arrays: Arrays, name: str, shape: tuple[int, ...], allowed: range
) -> np.ndarray:
    values = arrays[name]
    is_whole = values.shape == shape and values.dtype.kind == "i"
    if not is_whole or values.min() < allowed.start or values.max() >= allowed.stop:
        raise ValueError(f"{name} is not {shape} integers in {allowed}")
    return values
