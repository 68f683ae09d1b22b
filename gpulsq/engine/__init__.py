"""The seam: pick kernels or array operations, solve, and redo what fails the error estimate."""
