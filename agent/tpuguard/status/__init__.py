"""One agent's /status, for a person."""
