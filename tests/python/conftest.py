"""A test that takes `device` runs on the CPU and on a GPU. `-m gpu` selects those that need one."""

import gc
import os

import pytest
import torch

from raddle import _native

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch and other test processes share the GPU
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # its pool of workers may hang if a short run ends first
os.environ.setdefault("RADDLE_BACKGROUND_JOBS", "0")  # few tests would use what it compiles
torch.set_num_threads(1)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def simulator():
    """Arrays on the CPU run the GPU's kernels on the sim device. Each new kernel takes a second or two to compile."""
    _native.simulate(True)
    yield
    _native.simulate(False)


@pytest.fixture(autouse=True)
def _seed():
    torch.default_generator.manual_seed(0)


def pytest_collection_finish():
    """The garbage collector would otherwise walk through all of the frameworks' modules again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
