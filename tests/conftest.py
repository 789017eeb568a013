import os
import sys
from pathlib import Path

from hypothesis import settings

sys.path.append(str(Path(__file__).parent / "benchmarks"))  # the tests share its families of fits
os.environ["MPLBACKEND"] = "agg"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
