"""Passes that work out the pattern of a result's row once, for all the rows that repeat it."""
