"""Asking agents: one by its URL, or a cluster's through its API server, with the operator's credentials."""
