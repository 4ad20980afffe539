"""python -m guest.jax_job ADDRESS WAY: a job that leaves its close to JAX, and knows nothing of tpuguard.

It takes two bytes from its input. At the first its program ends, and the second lets its client close.
"""

import os
import sys

from jax._src import api, xla_bridge

from .device import Device


class Client(Device):
    def close(self):
        # A real client may be held up here too, by a checkpoint or a barrier.
        os.read(0, 1)
        super().close()


address, way = sys.argv[1:]
client = xla_bridge._backends["tpu"] = Client(address)
client.open()
os.write(1, b"open\n")
os.read(0, 1)
if way == "clear_backends":
    api.clear_backends()
