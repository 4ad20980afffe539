"""Checks of what the agent depends on, and recordings of a host's signals."""
