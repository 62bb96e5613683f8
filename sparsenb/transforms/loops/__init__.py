"""Loop transformations that speed up one thread: coalescing, prefetching and unrolling."""
