"""Writes the steps of a whole program as C, so that the file needs nothing from Python."""
