"""Which host of a slice failed, and what happened."""
