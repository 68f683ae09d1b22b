"""The kinds of term, and the choice among them."""

from collections.abc import Callable

from ..inputs.encoding import Encoding
from ..inputs.options import Options
from .constant import constant_for
from .polynomial import polynomial_for, polynomial_of
from .protocol import Terms

MAX_TERMS = 4096  # beside the intercept

# Each returns its terms, or None if the options do not ask for them. The first to answer is used.
KINDS: list[Callable[[Options, int], Terms | None]] = [constant_for, polynomial_for]


def terms_for(options: Options, features: int, encoding: Encoding | None = None) -> Terms:
    if encoding is not None and features and (encoding.harmonics or encoding.categories):
        flags = int(options.degree), bool(options.interactions), bool(options.intercept)
        categories = tuple(category for category in encoding.categories if category.features)
        terms: Terms = polynomial_of(features, *flags, encoding.powered, categories)
    else:
        terms = next(filter(None, (kind(options, features) for kind in KINDS)))
    if (count := terms.size - 1) > MAX_TERMS:
        fixes = (
            "Use fewer features or a lower degree" + ", or no interactions" * options.interactions
        )
        if terms.categories:
            fixes = "Each level of a category is a feature: merge rare ones, or use fit_groups"
        raise ValueError(
            f"The model has {count:,} terms ({features:,} features at degree "
            f"{options.degree}); the limit is {MAX_TERMS:,}. {fixes}."
        )
    return terms
