import atexit

from jax._src import xla_bridge


def clear_backends():
    xla_bridge._clear_backends()


atexit.register(clear_backends)
