"""Runs loops and merges on vector lanes."""
