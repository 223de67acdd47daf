"""These tests need the wheel and the drop-in package installed."""

import importlib.util
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import numpy as np
import pytest

import umiak

ROOT = Path(__file__).parents[2]
STRIPES = ROOT / "examples/stripes"


@pytest.fixture(autouse=True)
def programs_of_this_environment(monkeypatch):
    """No variable points at the libraries, so they have to be found as they are for users."""
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=";" if sys.platform == "win32" else ":")
    for name in ("VIRTUAL_ENV", "UMIAK_LIBRARY_PATH", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(params=["cpu", "reference", "onnxruntime"])
def backend(request):
    """Each back end that needs no GPU."""
    if request.param == "onnxruntime" and not importlib.util.find_spec("onnxruntime"):
        pytest.skip("needs onnxruntime")
    return request.param


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def folder(tmp_path):
    """A copy of the example model."""
    return Path(shutil.copytree(STRIPES, tmp_path / "模型 1"))


@pytest.fixture
def model():
    return umiak.load(STRIPES)


@pytest.fixture
def countdown():
    """A loop over the inputs `x` and `step`, which never ends if `step` is 0."""
    return ROOT / "tests/data/countdown.json"


@pytest.fixture
def data():
    """The small models of `tests/data/make.py`."""
    return ROOT / "tests/data"


@pytest.fixture
def bfloat16_case(tmp_path):
    """A layer that Paddle saved, whose input `x`, weights and output are bfloat16."""
    with tarfile.open(ROOT / "tests/operators/bfloat16/cases.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "ops/bfloat16.linear.pir"


@pytest.fixture
def image():
    return np.load(STRIPES / "image.npy")


@pytest.fixture
def expected():
    """What Paddle computes from `image`."""
    return np.load(STRIPES / "expected.npy")


@pytest.fixture
def run_onnx():
    onnxruntime = pytest.importorskip("onnxruntime")

    def run(model, *arrays):
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        return session.run(
            None, {x.name: array for x, array in zip(session.get_inputs(), arrays, strict=True)}
        )

    return run


@pytest.fixture
def call(tmp_path):
    """Runs a program in the test's folder, and checks its exit status."""

    def run(*words, status=0):
        done = subprocess.run([*map(str, words)], cwd=tmp_path, capture_output=True, encoding="utf-8")
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
