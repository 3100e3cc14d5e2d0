import subprocess
import sys

import pytest
from click.testing import CliRunner
from hypothesis import settings

import fscil_bench
from fscil_bench.cli import main
from helpers import SHARED

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="record golden outputs of new method versions")


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    for name in ("data", "cache", "results"):
        monkeypatch.setenv(f"FSCIL_BENCH_{name.upper()}_DIR", str(tmp_path / name))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """CIFAR-100 and the CUB crops. Read only."""
    if not SHARED.is_dir():
        pytest.skip("needs the real data in ../shared")
    folder = tmp_path_factory.mktemp("real")
    subprocess.run([sys.executable, SHARED / "data" / "unpack.py", folder], check=True, capture_output=True)
    return folder


@pytest.fixture
def cli():
    return lambda *args: CliRunner().invoke(main, list(map(str, args)))


@pytest.fixture
def run():
    def run(method, dataset="digits", **flags):
        return fscil_bench.run(method, dataset, **{"backbone": "toy", "device": "cpu", **flags})

    return run
