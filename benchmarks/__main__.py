"""`python -m benchmarks [NAME…]` runs those benchmarks, or all of them, each in a fresh process."""

import importlib
import sys

from benchmarks.process import fresh_process

NAMES = (
    *("training", "augmentation", "launches", "streaming", "autoattack", "corruptions", "final_memory"),
    *("heat_map", "report", "guided", "scale", "search", "detection", "claims"),
    *("robust_autoattack", "detection_report", "host"),
)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"No benchmark is called {min(unknown)}. There are: {', '.join(NAMES)}.")
    for name in sys.argv[1:] or NAMES:
        print(f"\n{name}", flush=True)
        try:
            with fresh_process() as fresh:
                figures = fresh.submit(importlib.import_module(f"benchmarks.{name}").measure).result()
        except ModuleNotFoundError as error:
            print(f"  not measured: needs {error.name}")
            continue
        for label, value in figures.items():
            print(f"  {label}: {value:,.{0 if value >= 1000 or value == int(value) else 2}f}", flush=True)
