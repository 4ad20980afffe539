"""Capturing a profile at the right moment."""
