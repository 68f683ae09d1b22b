"""`python -m gpulsq check`"""

import argparse
import os
import sys

from .check.report import check


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m gpulsq")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("check", help="test and time every backend that can run here")
    parser.parse_args()
    # Or JAX would take most of a card's memory before CuPy has its turn.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    print("Checking. The first run compiles kernels, which takes some minutes.\n", file=sys.stderr)
    report, agrees = check()
    print(report)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
