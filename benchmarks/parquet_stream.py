"""Fit a Parquet data set in batches, in a process that may not allocate as much as the data.

python -m benchmarks.parquet_stream --rows 40_000_000 --cap 400
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import gpulsq

FEATURES = [f"x{j}" for j in range(8)]
TRUTH = np.arange(1.0, 10.0)  # the intercept, then a coefficient for each feature
BATCH_ROWS = 1 << 17
FILE_ROWS = 1 << 21
MIB = 1 << 20

# Threads' stacks and BLAS buffers count towards the cap, and their number follows the machine.
SMALL_FOOTPRINT = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "GPULSQ_NUM_THREADS": "2",
    "OPENBLAS_NUM_THREADS": "1",
}


def write(directory: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    schema = pa.schema([(name, pa.float64()) for name in (*FEATURES, "y")])
    for first in range(0, rows, FILE_ROWS):
        last = min(first + FILE_ROWS, rows)
        path = directory / f"{first:012}.parquet"
        with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False) as writer:
            for start in range(first, last, BATCH_ROWS):
                columns = rng.random((len(FEATURES), min(BATCH_ROWS, last - start)))
                y = TRUTH[0] + TRUTH[1:] @ columns + rng.normal(size=columns.shape[1])
                writer.write_table(pa.table([*columns, y], schema=schema))


def stream(directory: Path) -> gpulsq.Fit:
    accumulator = gpulsq.Accumulator()
    for path in sorted(directory.glob("*.parquet")):
        with pq.ParquetFile(path, pre_buffer=False) as file:
            for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
                accumulator.update(batch.select(FEATURES), batch["y"])
    return accumulator.result()


def stream_under_cap(directory: Path, cap: int) -> dict:
    """`stream` in a new process, whose heap Linux holds to `cap` MiB."""
    command = [sys.executable, __file__, "--read", str(directory), "--cap", str(cap)]
    output = subprocess.check_output(command, env=os.environ | SMALL_FOOTPRINT)
    return json.loads(output)


def _read(directory: Path, cap: int) -> dict:
    resource.setrlimit(resource.RLIMIT_DATA, (cap * MIB, cap * MIB))
    start = time.perf_counter()
    result = stream(directory)
    # ru_maxrss would include the peak of the parent process.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return {
        "seconds": time.perf_counter() - start,
        "peak_mib": int(peak[1]) / 1024,
        "nobs": int(result.nobs),
        "params": result.params.tolist(),
        "stderr": result.stderr.tolist(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=40_000_000)
    parser.add_argument("--cap", type=int, default=400, help="MiB that the fit may allocate")
    parser.add_argument("--read", type=Path, help="fit this data set here, and print JSON")
    arguments = parser.parse_args()
    if arguments.read:
        print(json.dumps(_read(arguments.read, arguments.cap)))
        return
    with tempfile.TemporaryDirectory() as name:
        write(directory := Path(name), arguments.rows)
        size = sum(path.stat().st_size for path in directory.iterdir()) / MIB
        found = stream_under_cap(directory, arguments.cap)
    error = np.max(np.abs(found["params"] - TRUTH) / found["stderr"])
    print(
        f"{found['nobs']:,} rows, {size:,.0f} MiB of Parquet, heap capped at {arguments.cap} MiB: "
        f"{found['seconds']:.1f} s, {found['peak_mib']:.0f} MiB resident at the peak; "
        f"every parameter within {error:.1f} standard errors of the truth"
    )


if __name__ == "__main__":
    main()
