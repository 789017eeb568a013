"""The verdict is true on the benchmark's families of small fits."""

import pytest
from fits import judge
from fits_everyday import TUNED
from fits_provoking import FAMILIES
from problems import each

from scipy_nesterov import lag, lagp, lmoq, mag

EVERY = FAMILIES | TUNED
HOPELESS = "peak_out_of_sight"  # f is flat around the start


@pytest.mark.parametrize("name", EVERY)
def test_one_of_each_family(name):
    truth, result = judge(*EVERY[name], lmoq, seed=0)
    assert truth == ("Honest failure" if name.startswith(HOPELESS) else "Solved"), result.message


@each([mag, lag, lagp])
def test_first_order_methods_on_a_line_in_unix_seconds(method):
    assert judge(*EVERY["rising line on Unix seconds"], method, seed=0)[0] == "Solved"
