"""The front end for MLIR."""
