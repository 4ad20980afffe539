import compileall
import importlib
import os
import sys
import time

import tpuguard
from benchmarks.tables import machine

NAMES = (
    "race",
    "race_processes",
    "footprint",
    "latency",
    "flood",
    "job",
    "endurance",
    "watches",
    "fleet",
    "cost",
    "slice",
    "failures",
    "diagnose",
)

if __name__ == "__main__":
    os.environ |= {"TPU_SKIP_MDS_QUERY": "1", "GRPC_VERBOSITY": "NONE", "GRPC_ENABLE_FORK_SUPPORT": "0"}
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from {', '.join(NAMES)}.")
    # As pip does. A process that compiles its source at start keeps megabytes more.
    compileall.compile_dir(tpuguard.__path__[0], quiet=1)
    print(machine())
    for name in sys.argv[1:] or NAMES:
        print(f"\n## {name}\n", flush=True)
        began = time.monotonic()
        importlib.import_module(f"benchmarks.{name}").main()
        print(f"That took {time.monotonic() - began:.0f} s. The load average is {os.getloadavg()[1]:.1f}.")
