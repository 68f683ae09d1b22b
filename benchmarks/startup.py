"""Time the first fit of a new process, with disk caches of its own."""

import os
import subprocess
import sys
import tempfile

SCRIPT = """
import sys, time
start = time.perf_counter()
import numpy, gpulsq
imported = time.perf_counter() - start
data = numpy.random.default_rng(0).standard_normal((9, int(sys.argv[1])))
X, y = data[1:].T.copy(), data[0]
times = []
for _ in range(2):
    start = time.perf_counter()
    gpulsq.fit(X, y).coef
    times.append(time.perf_counter() - start)
print(imported + times[0], times[0] - times[1])
"""


def first_fit_ms(rows: int, warm_disk: bool, with_import: bool) -> float:
    """Import and first fit together, or else what the first fit takes beyond the second."""
    with tempfile.TemporaryDirectory() as caches:
        environment = os.environ | {"NUMBA_CACHE_DIR": caches, "XDG_CACHE_HOME": caches}
        for _ in range(2 if warm_disk else 1):
            command = [sys.executable, "-c", SCRIPT, str(rows)]
            output = subprocess.check_output(command, env=environment, text=True)
    return 1e3 * float(output.split()[0 if with_import else 1])
