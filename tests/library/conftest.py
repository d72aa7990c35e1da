import ctypes

import pytest
from scipy.linalg import cython_lapack


@pytest.fixture(autouse=True)
def serial_oracle():
    """SciPy judges the results, and on a busy machine its threads make that very slow."""
    set_threads = getattr(
        ctypes.CDLL(cython_lapack.__file__), "openblas_set_num_threads_local", int
    )
    before = set_threads(1)
    yield
    set_threads(before)
