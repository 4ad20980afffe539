"""Higher memory limits for the vBAR agent and the other containers of its pod, with no restart."""

# The highest limit that may be asked for, in bytes.
MOST_MEMORY = 16 * 2**30
