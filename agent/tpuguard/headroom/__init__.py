"""A higher memory limit for the vBAR agent, with no restart."""
