"""A simulated TPU host, for the demo and for tests."""
