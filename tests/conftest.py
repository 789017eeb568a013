import os
import sys
from pathlib import Path

from hypothesis import settings

sys.path.append(str(Path(__file__).parent / "benchmarks"))  # the tests share its families of fits
os.environ["MPLBACKEND"] = "agg"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the processes that run the tests have the cores already
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
