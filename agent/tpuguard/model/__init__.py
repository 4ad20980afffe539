"""The values that every part shares, and the rules that need nothing else."""
