"""Print the benchmark tables as Markdown. Name sections to run only those."""

import os
import sys
from importlib import import_module

for variable in "OMP", "OPENBLAS", "NUMBA", "PICTOLOGICS":
    os.environ[f"{variable}_NUM_THREADS"] = "1"
os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = "1"
os.environ["PICTOLOGICS_DISABLE_WARMUP"] = "1"  # It then compiles what we call, in the untimed first call.

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

SECTIONS = ("features", "resampled", "lsr", "commands", "growth", "indexing", "studies", "cluster", "chaos")
SECTIONS += ("promotion", "comparison", "retraining", "pages", "scale", "functions", "pacs", "phases")

for section in sys.argv[1:] or SECTIONS:
    print(f"\n### {section}\n", flush=True)
    import_module(f"benchmarks.{section}").main()
