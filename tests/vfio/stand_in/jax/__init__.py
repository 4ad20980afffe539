"""A stand-in for JAX, with only the modules and the exit handler by which the real one ends."""
