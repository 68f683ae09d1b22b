"""What the shapes of the arguments mean. The number of dimensions decides, never the sizes."""

Shape = tuple[int, ...]


class RowMismatch(ValueError):
    """Two arguments do not have the same rows."""


def split_x(shape: Shape, argument: str = "X") -> tuple[Shape, int, int]:
    """(batch, rows, features)"""
    if not shape:
        raise ValueError(
            f"{argument} is a scalar; it must have shape (n,), (n, M) or (*batch, n, M)."
        )
    return ((), shape[0], 1) if len(shape) == 1 else (shape[:-2], shape[-2], shape[-1])


def targets_of(x: Shape, y: Shape) -> Shape:
    batch, rows, features = split_x(x)
    if y[: len(batch) + 1] == (*batch, rows):
        return y[len(batch) + 1 :]
    if len(x) > 1 and y[: len(batch) + 1] == (*batch, features):
        fix = "X seems to have its features along the rows: pass X.T, or swap its last two axes."
    elif y and y[-1] == rows:
        fix = "Rows come before targets in y: pass "
        fix += "y.T." if len(y) == 2 else f"numpy.moveaxis(y, -1, {len(batch)})."
    elif batch:
        fix = "For a batch, y has the batch axes of X and then one entry for each row."
    else:
        fix = "X and y need the same number of rows."
    expected = ", ".join(map(str, (*batch, rows, "...")))
    raise RowMismatch(f"X has shape {x}, so y needs shape ({expected}), but has shape {y}. {fix}")


def weight_layout(argument: str, shape: Shape, batch: Shape, rows: int, targets: Shape) -> Shape:
    """Which of the batch, rows and targets the weights vary over, as three booleans."""
    layouts = {
        (*batch, rows, *targets): (True, True, True),
        (*batch, rows): (True, True, False),
        (rows,): (False, True, False),
        (): (False, False, False),
    }
    if shape not in layouts:
        allowed = " or ".join(str(option) for option in reversed(layouts) if option)
        raise RowMismatch(f"{argument} has shape {shape}; for these X and y it must be {allowed}.")
    return layouts[shape]
