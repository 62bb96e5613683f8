"""Loop transformations that speed up one thread: they split, join, unroll and prefetch."""
