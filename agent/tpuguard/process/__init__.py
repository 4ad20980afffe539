"""The log, threads and errors of a long-running process."""
