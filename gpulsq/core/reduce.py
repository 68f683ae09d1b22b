"""The array engine: reduce rows to a summary block by block, with the backend's own operations."""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from ..libraries import Array, Backend, to_host
from .design import Basis, design_in_parts
from .model import Model
from .numbers import assign, concat, diagonal, each, fold, take
from .problems import Positions, Problems
from .products import in_whole_runs, inner_products
from .rows import Rows, full_tally
from .summary import Compressed, Sums, add_sums, compressed_of, merge_compressed, sums_of
from .survey import centre_of, for_model, merge_surveys, survey_of

Tree = TypeVar("Tree")

SAMPLE_ROWS = 32
GUESS_ROWS = 1024
EXTENDED_COST = 8  # how many times more temporary memory double-double takes


class _Products(NamedTuple):
    gram: Array
    tally: Array | None


def by_bundle(
    function: Callable[[Problems], Tree],
    backend: Backend,
    model: Model,
    problems: Problems,
    rows_held: int,
) -> Tree:
    """`function` of bundles that fit a temporary with up to `rows_held` rows of each design."""
    columns = model.size + problems.width

    def per_bundle(length: int) -> int:
        return backend.block_values // (columns * (min(length, rows_held) + 4 * model.size))

    positions, bundles = zip(*problems.bundles(per_bundle), strict=True)
    # Large problems keep the cores busy by themselves.
    small = model.size <= 32 and len(bundles) * 8 <= problems.count
    results = backend.map(function, bundles) if small else map(function, bundles)
    return in_order(zip(positions, results, strict=True))


def in_order(results: Iterable[tuple[Positions, Tree]]) -> Tree:
    """Join results whose positions together cover a range."""
    positions, trees = zip(*results, strict=True)
    joined = concat(trees)
    if len(trees) == 1 or isinstance(positions[0], slice):
        return joined
    source = np.concatenate(positions)
    source[source.copy()] = np.arange(len(source))
    return take(joined, source)


def sampled_basis(backend: Backend, model: Model, problems: Problems) -> Basis:
    rows = problems.sample(backend, SAMPLE_ROWS)
    basis = centre_of(model, rows)
    if rows.usable is not None and problems.longest > SAMPLE_ROWS:
        missed = np.flatnonzero(~to_host(backend.xp.any(rows.usable[..., 0], axis=-1)))
        if len(missed):
            surveyed = surveyed_basis(backend, model, problems.select(missed))
            basis = assign(basis, missed, surveyed._replace(spread=None))
    return basis


def surveyed_basis(backend: Backend, model: Model, problems: Problems) -> Basis:
    """Weighted means and scales from all the rows."""
    columns = (model.features + problems.width) * problems.count
    blocks = problems.blocks(backend, max(16, backend.block_values // columns))
    return for_model(model, fold(merge_surveys, map(survey_of, blocks)).basis)


def guessed_basis(backend: Backend, model: Model, problems: Problems) -> Basis:
    """`surveyed_basis` from some of the rows."""
    return for_model(model, survey_of(problems.sample(backend, GUESS_ROWS)).basis)


def summed(
    backend: Backend, model: Model, problems: Problems, basis: Basis, extended: bool
) -> Sums:
    rows = block_rows(backend, model, problems, EXTENDED_COST if extended else 1)
    if backend.is_launch_bound and not extended and problems.width <= model.size:
        return _summed_in_one_product(backend, model, problems, basis, rows)
    blocks = problems.blocks(backend, rows)
    return fold(add_sums, (sums_of(model, block, basis, extended) for block in blocks))


def _summed_in_one_product(
    backend: Backend, model: Model, problems: Problems, basis: Basis, rows: int
) -> Sums:
    """The Gram matrix of the terms and targets side by side, in the fewest operations."""
    size, is_masked = model.size, problems.is_masked

    def of_block(block: Rows) -> _Products:
        columns = concat(design_in_parts(model, block, basis, extended=False), -1)
        return _Products(inner_products(columns, columns), block.tally() if is_masked else None)

    # Without powers, a block needs few enough temporaries to be twice as large.
    blocks = problems.blocks(backend, in_whole_runs(rows * 2 if model.degree == 1 else rows))
    gram, tally = fold(partial(each, operator.add), map(of_block, blocks))
    if tally is None:
        tally = full_tally(backend, problems.count, problems.longest)
    return Sums(gram[:, :size, :size], gram[:, :size, size:], diagonal(gram)[:, size:], tally)


def compressed(backend: Backend, model: Model, problems: Problems, basis: Basis) -> Compressed:
    # Short blocks keep the rounding of a QR independent of the number of rows, but each adds a
    # triangle that must be factored again.
    rows = max(backend.block_values >> 6, 8 * model.size)
    rows = min(rows, block_rows(backend, model, problems, rows_per_term=40))
    blocks = problems.blocks(backend, rows)
    return fold(merge_compressed, (compressed_of(model, block, basis) for block in blocks))


def block_rows(
    backend: Backend, model: Model, problems: Problems, cost: int = 1, rows_per_term: int = 6
) -> int:
    """As many as fit a temporary, but enough that wide models keep a matrix product busy."""
    columns = (model.size + problems.width) * problems.count * cost
    return max(
        backend.block_values // columns, min(rows_per_term * model.size, (1 << 22) // columns), 16
    )
