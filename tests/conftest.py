from pathlib import Path

import pytest
from hypothesis import settings
from samples import forced

from lsqkit import _kernel
from lsqkit.solvers import choice

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def reference():
    folder = ROOT.parent / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip("the NIST and R reference data (../shared/reference) is absent")
    return folder


@pytest.fixture(scope="session")
def penguins():
    return ROOT / "examples" / "penguins.csv"


@pytest.fixture
def small_batches(monkeypatch):
    """Split even a small table into many batches."""
    monkeypatch.setattr("lsqkit.batch.BATCH_CELLS", 64)


@pytest.fixture(params=_kernel.variants())
def variant(request):
    _kernel.use(request.param)
    yield
    _kernel.use(_kernel.variants()[0])


@pytest.fixture
def force(monkeypatch):
    """Once called, every fit runs the plan that it would have run, with these fields changed."""

    def change(method=None, **fields):
        monkeypatch.setattr(choice, "choose_solver", forced(method, **fields))

    return change
