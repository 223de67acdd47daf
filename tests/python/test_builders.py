"""Building through NVIDIA's ONNX parser. TensorRT-RTX plays the module `tensorrt`, and a script `trtexec`."""

import importlib.util
import json
import sys

import onnx
import pytest

RANGE = "image=1x1x8x8:2x1x16x16:4x1x64x64"
needs_bindings = pytest.mark.skipif(
    not importlib.util.find_spec("tensorrt_rtx_bindings"), reason="needs TensorRT-RTX's Python bindings"
)

TRTEXEC = """#!{python}
import json, shutil, sys
print("&&&& RUNNING TensorRT.trtexec [TensorRT v{version}] # trtexec")
flags = dict(flag.partition("=")[::2] for flag in sys.argv[1:])
if "--help" not in flags:
    json.dump(sys.argv[3:], open("flags.json", "w"))
    if {fails}:
        sys.exit("[01/01/2026-10:00:00] [E] Error[10]: no tactic for conv2d")
    shutil.copy(flags["--onnx"], flags["--saveEngine"])
"""


@pytest.fixture
def install_module(tmp_path, monkeypatch):
    def install(name, version):
        (tmp_path / "site").mkdir()
        source = f"import tensorrt_rtx_libs\nfrom tensorrt_rtx_bindings import *\n__version__ = {version!r}\n"
        (tmp_path / "site" / f"{name}.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")

    return install


@pytest.fixture
def trtexec(call, tmp_path, folder, monkeypatch):
    """Builds with a trtexec whose engine is the ONNX file, and gives the outcome."""

    def build(version, *flags, status=0, fails=False):
        program = tmp_path / "bin/trtexec"
        program.parent.mkdir(exist_ok=True)
        program.write_text(TRTEXEC.format(python=sys.executable, version=version, fails=fails))
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(program.parent), prepend=":")
        command = ["build", folder, "-o", "a.engine", "--builder", "trtexec", "--shape", RANGE, *flags]
        return call("umiak", *command, status=status)

    return build


@needs_bindings
def test_the_python_module_builds_with_ranges_and_precision(call, install_module, tmp_path, folder):
    install_module("tensorrt_rtx", "1.7.1")
    flags = ["--builder", "python", "--shape", RANGE, "--shape", RANGE, "--workspace", "1G"]
    flags += ["--precision", "fp16", "--compute-capability", "7.5,8.9"]
    assert "TensorRT-RTX 1.7" in call("umiak", "build", folder, "-o", "a.engine", *flags).stderr
    assert (tmp_path / "a.engine").read_bytes()[1:4] == b"trt"


@needs_bindings
def test_the_library_builds_with_its_own_interpreter(install_module, model):
    install_module("tensorrt", "10.3.0")
    shapes = {"image": ([1, 1, 8, 8], [2, 1, 16, 16], [4, 1, 64, 64])}
    assert model.build_engine(shapes=shapes, builder="python")[1:4] == b"trt"


@needs_bindings
def test_triton_gets_an_engine_of_the_installed_tensorrt(call, install_module, tmp_path, folder):
    install_module("tensorrt", "10.3.0")
    call("umiak", "package", folder, "-o", ".", "--name", "net", "--backend", "tensorrt", "--shape", RANGE)
    assert (tmp_path / "net/1/model.plan").read_bytes()[1:4] == b"trt"
    assert 'platform: "tensorrt_plan"\nmax_batch_size: 4' in (tmp_path / "net/config.pbtxt").read_text()


@needs_bindings
def test_a_tensorrt_that_is_too_old_is_named(call, install_module, folder):
    install_module("tensorrt", "8.4.1.5")
    done = call("umiak", "build", folder, "-o", "a.engine", "--builder", "python", "--shape", RANGE, status=1)
    assert "TensorRT 8.4" in done.stderr
    assert "8.6 or later" in done.stderr


def test_trtexec_10_gets_every_profile_and_a_strongly_typed_network(trtexec, tmp_path):
    trtexec(100300, "--shape", "image=1x1x9x9", "--precision", "fp16", "--workspace", "2G")
    assert json.loads((tmp_path / "flags.json").read_text()) == [
        *["--skipInference", "--noTF32", "--stronglyTyped", "--memPoolSize=workspace:2048", "--profile=0"],
        *["--minShapes='image':1x1x8x8", "--optShapes='image':2x1x16x16", "--maxShapes='image':4x1x64x64"],
        *["--profile=1", *(f"--{bound}Shapes='image':1x1x9x9" for bound in ("min", "opt", "max"))],
    ]
    model = onnx.load(tmp_path / "a.engine", format="protobuf")
    onnx.checker.check_model(model, full_check=True)
    assert model.opset_import[0].version == 17


def test_trtexec_8_is_not_asked_for_what_it_lacks(trtexec, tmp_path):
    assert "--builder python" in trtexec(8601, "--precision", "fp16", status=1).stderr
    assert "TensorRT 8.6" in trtexec(8601).stderr
    assert "--stronglyTyped" not in json.loads((tmp_path / "flags.json").read_text())


def test_a_failed_build_gives_the_logged_cause_and_no_file(trtexec, tmp_path):
    assert "no tactic for conv2d" in trtexec(100300, status=1, fails=True).stderr
    assert not (tmp_path / "a.engine").exists()
