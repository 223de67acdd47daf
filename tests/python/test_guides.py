"""Runs the guides. Their fenced `sh` and `python` blocks must work in a folder that holds `examples`.

Commands that need more than the tests have, such as a GPU, stand in indented blocks instead.
"""

import importlib.util
import re
import shlex
import shutil

import pytest

# Each page, with the modules that its commands need.
GUIDES = {
    "command-line.md": [],
    "from-paddle2onnx.md": ["onnxruntime"],
    "from-paddle-inference.md": [],
    "from-paddle-trt.md": ["tensorrt_rtx_libs"],
    "int8.md": ["onnxruntime", "tensorrt_rtx_libs"],
    "onnx.md": [],
    "python.md": ["tensorrt_rtx_libs"],
    "triton.md": [],
    "verification.md": ["onnxruntime"],
}
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", GUIDES)
def test_the_commands_work(page, root, tmp_path, call, monkeypatch):
    for module in GUIDES[page]:
        if not importlib.util.find_spec(module):
            pytest.skip(f"needs {module}")
    shutil.copytree(root / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = BLOCK.findall((root / "docs" / page).read_text("utf-8"))
    assert blocks

    variables = {}
    for language, code in blocks:
        if language == "python":
            exec(compile(code, page, "exec"), variables)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                call(*words)
