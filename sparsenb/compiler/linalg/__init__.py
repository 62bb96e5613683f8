"""The `linalg` stage: a program as one would hand it to MLIR's own sparsifier."""
