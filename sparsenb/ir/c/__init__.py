"""Prints the IR as C11 with OpenMP pragmas, under the names that pseudocode uses."""
