"""Compiled kernels on disk. A cache that is damaged or cannot be written costs only time."""

import hashlib
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

_RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def digest(*files: Path) -> str:
    """A fingerprint of `files` and whatever they import from the package, directly or not."""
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


def read_checked(path: Path) -> bytes | None:
    """None unless the file is whole: a loader trusts the machine code that it is given."""
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, content = stored[:32], stored[32:]
        if checksum == hashlib.sha256(content).digest():
            return content
    return None


def write_checked(path: Path, content: bytes) -> bool:
    """Atomically. Returns whether it could."""
    partial = path.with_name(f"{path.name}.{uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(hashlib.sha256(content).digest() + content)
        partial.replace(path)
    except OSError:
        with suppress(OSError):
            partial.unlink()
        return False
    return True
