"""Whether to read, when, and what to believe: pure functions with no I/O, clock or thread."""
