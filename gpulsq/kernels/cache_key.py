"""A fingerprint of all the code that can end up in a kernel, for the caches on disk."""

import hashlib
import re
from functools import cache
from pathlib import Path

_RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def digest(*files: Path) -> str:
    """Of `files` and whatever they import from the package, directly or not."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, imported_files(*files)))).hexdigest()[:16]


def imported_files(*files: Path) -> list[Path]:
    found, waiting = set(files), list(files)
    while waiting:
        path = waiting.pop()
        for dots, module, names in _RELATIVE_IMPORT.findall(path.read_text(encoding="utf-8")):
            stem = path.parents[len(dots) - 1].joinpath(*module.split("."))
            submodules = (stem / f"{name}.py" for name in re.findall(r"\w+", names))
            candidates = {stem.with_suffix(".py"), stem / "__init__.py", *submodules} - found
            waiting += (new := list(filter(Path.is_file, candidates)))
            found.update(new)
    return sorted(found)
