"""Checks of what the agent depends on, and a recording of the host's signals. Neither reads vBAR."""
