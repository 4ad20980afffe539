"""The search for other programs that read TPU metrics."""
