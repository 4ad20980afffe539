"""A TPU metrics agent that does not race with device resets. Every module here is internal."""

__version__ = "0.3.0"
