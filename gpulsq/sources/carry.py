"""The sums of the long middle that all the windows of a run share.

The ends of these carries cut the table into cells, each summed once about its own mean. A segment
tree over the cells then gives every carry from a few nodes, however long it is. The tree is small,
and lives on the host.
"""

from dataclasses import replace

import numpy as np

from ..inputs.segments import Segments
from ..kernels.engine import Engine
from ..libraries import NUMPY, backend_of, to_host
from ..numerics.arithmetic import diagonal
from ..numerics.double_double import Number, rounded
from ..numerics.powers_of_two import power_of_two
from ..numerics.recurrences import fade_to_ends
from ..numerics.trees import added, assign, concat, on_host, put_all, take, tree_map
from ..summary.column_stats import fitted_to_terms
from ..summary.gram import Summary, Sums, pack_sums, unpack_sums
from ..summary.merge import rebased
from ..terms.protocol import Terms
from ..terms.scaling import Scaling, Spread
from .fading import Fading, faded
from .groups import Groups

MOST_PLAIN_DEGREE = 3  # above it, a change of shift cancels too many digits for float64
MOST_SHIFT_SHARE = 0.75  # of a cell's squares; with more, it is summed again about its mean


def carry_sums(
    runs: Groups,
    starts: np.ndarray,
    scaling: Scaling,
    fading: Fading | None,
    engine: Engine,
    terms: Terms,
    extended: bool,
) -> Number | None:
    """For each design of `runs`, the packed sums from its set's entry of `starts` up to the run,
    in its `scaling` and faded to the last of them. None if all are empty."""
    starts, stops = starts[runs.sets], runs.segments.start[runs.sets]
    if not (is_filled := starts < stops).any():
        return None
    edges = np.unique(np.concatenate([starts[is_filled], stops[is_filled]]))
    low, high = (np.searchsorted(edges, ends) * is_filled for ends in (starts, stops))
    # The stretches between carries, such as the last run of each group, are no cells.
    opened = np.bincount(low, minlength=len(edges)) - np.bincount(high, minlength=len(edges))
    is_cell = np.cumsum(opened)[:-1] > 0
    number = np.append(0, np.cumsum(is_cell))
    cells = Segments(edges[:-1][is_cell], edges[1:][is_cell])

    per_set = runs.designs_per_set
    precise = extended or terms.degree > MOST_PLAIN_DEGREE
    source = replace(runs, segments=cells, chosen=None)
    if fading is not None:
        factors = _factors_in(source, fading, engine)[None]
        source = replace(source, data=faded(source.data, factors, engine.backend))
    anchors = fitted_to_terms(terms, source.first_usable_rows(engine.backend))
    anchors = anchors._replace(spread=_common_spread(scaling, source.count))
    first_try = Summary(anchors, _sums_of(source, anchors, engine, terms, precise))
    scaling, first_try = on_host((scaling, first_try))
    nodes = _about_means(source, first_try, engine, terms, precise)
    with NUMPY.context():
        total = tree_map(lambda part: np.zeros((runs.count, *part.shape[1:])), nodes.sums)
        low, high, last = number[low], number[high], cells.stop - 1
        while (low < high).any():
            for at, step in ((low, 0), (high, -1)):
                wanted = np.flatnonzero((low < high) & (at % 2 == 1))
                node = at[wanted] + step
                part = take(nodes, node * per_set + runs.ids[wanted] % per_set)
                part = _faded(part, fading, last[node], stops[wanted] - 1)
                sums = rebased(terms, part, take(scaling, wanted)).sums
                total = assign(total, wanted, added(take(total, wanted), sums))
            low, high = (low + 1) // 2, high // 2
            nodes, last = _parents(terms, nodes, last, per_set, fading)
    packed = pack_sums(total)
    return put_all(engine.backend, packed if extended else rounded(packed))


def _common_spread(scaling: Scaling, cells: int) -> Spread | None:
    """One for all the cells, if the runs are scaled."""
    if scaling.spread is None:
        return None
    xp = backend_of(scaling.shift).xp
    largest = (xp.max(part, axis=0, keepdims=True) for part in scaling.exponents())
    return take(Spread(*map(power_of_two, largest)), np.zeros(cells, int))


def _sums_of(cells: Groups, scaling: Scaling, engine: Engine, terms: Terms, extended: bool) -> Sums:
    def of_bundle(bundle: Groups) -> Number:
        own = (
            take(scaling, np.searchsorted(cells.ids, bundle.ids))
            if bundle.count < cells.count
            else scaling
        )
        return pack_sums(bundle.sums(engine, terms, own, extended))

    held = 0 if engine.kernels else cells.longest
    return unpack_sums(
        terms, cells.map_bundles(of_bundle, engine.backend, terms, held, squares_held=1)
    )


def _about_means(
    cells: Groups, summary: Summary, engine: Engine, terms: Terms, extended: bool
) -> Summary:
    """With those cells summed again whose shift was far from their mean."""
    (scaling, sums, _), spread = summary, summary.scaling.spread
    if not terms.is_shifted:
        return Summary(scaling, sums)

    gram, cross, squares, _ = map(rounded, sums)
    firsts = concat([take(gram[:, 0, :], terms.linear, -1), cross[:, 0, :]], -1)
    squares = concat([take(diagonal(gram), terms.linear, -1), squares], -1)
    means = np.nan_to_num(firsts / gram[:, :1, 0], posinf=0.0, neginf=0.0)
    is_off = (means * firsts > MOST_SHIFT_SHARE * squares).any(axis=1) | (not terms.is_linear)
    if spread is not None:
        means = means * concat([spread.x, spread.y], -1)
    # Without an intercept, a linear term is the feature itself and not its distance from the shift.
    shift = means[:, :-1] + scaling.shift * terms.intercept
    centred = Scaling(shift, (scaling.y_shift + means[:, -1:]) * terms.intercept, spread)
    if len(off := np.flatnonzero(is_off)):
        scaling = assign(tree_map(np.array, scaling), off, take(centred, off))
        own = put_all(engine.backend, take(centred, off))
        again = on_host(_sums_of(cells.select(off), own, engine, terms, extended))
        sums = assign(tree_map(np.array, sums), off, again)
    return Summary(scaling, sums)


def _factors_in(cells: Groups, fading: Fading, engine: Engine) -> np.ndarray:
    """By row: what it has faded to by the end of its cell."""
    factors = np.zeros(cells.data.y.shape[1])
    steps = np.broadcast_to(fading.steps, len(factors))
    engine.compiled(fade_to_ends)(steps, cells.segments.start, cells.segments.stop, factors)
    if cells.order is not None:
        factors[to_host(cells.order)] = factors.copy()
    return factors


def _faded(nodes: Summary, fading: Fading | None, old: np.ndarray, new: np.ndarray) -> Summary:
    if fading is None:
        return nodes
    (gram, cross, squares, row_counts), factor = nodes.sums, fading.factor(old, new)[:, None]
    sums = Sums(gram * factor[..., None], cross * factor[..., None], squares * factor, row_counts)
    return nodes._replace(sums=sums)


def _parents(
    terms: Terms, nodes: Summary, last: np.ndarray, per_set: int, fading: Fading | None
) -> tuple[Summary, np.ndarray]:
    """Each pair of nodes as one, about their weighted mean; and the last position of each."""
    first = np.arange(0, len(last) - 1, 2)
    designs = (first[:, None] * per_set + np.arange(per_set)).ravel()
    pairs = first.repeat(per_set)
    left = _faded(take(nodes, designs), fading, last[pairs], last[pairs + 1])
    right = take(nodes, designs + per_set)
    weights = [rounded(part.sums.gram)[:, :1, 0] for part in (left, right)]
    share = np.nan_to_num(weights[1] / (weights[0] + weights[1]))

    def mean(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(share < 0.5, a + share * (b - a), b - (1 - share) * (b - a))

    shift, y_shift = map(mean, left.scaling[:2], right.scaling[:2])
    scaling = Scaling(shift, y_shift, left.scaling.spread)
    sums = added(*(rebased(terms, part, scaling).sums for part in (left, right)))
    return Summary(scaling, sums), last[first + 1]
