"""The example for Ray Data, on a local Ray."""

import importlib.util
import json
import sys

import pytest


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs ray[data]")
def test_each_page_and_each_bad_file_gives_a_row(root, tmp_path, ocr_flags, drawn, call, monkeypatch):
    # These keep Ray on loopback. Without the file it asks cloud metadata services where it is.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_ADDRESS", "local")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    (tmp_path / "scans").mkdir()
    for name, contents in {
        "a.png": drawn("One"),
        "b.pdf": drawn("Two", "Three", kind="PDF"),
        "c.png": b"junk",
    }.items():
        (tmp_path / "scans" / name).write_bytes(contents)
    call(sys.executable, root / "examples/ray_ocr.py", tmp_path / "scans", tmp_path / "rows", *ocr_flags)

    rows = [
        json.loads(line) for file in (tmp_path / "rows").iterdir() for line in file.read_text().splitlines()
    ]
    found = sorted((row["path"][-5:], row["page"], row["text"], bool(row["error"])) for row in rows)
    assert found == [
        ("a.png", 0, "One", False),
        ("b.pdf", 0, "Two", False),
        ("b.pdf", 1, "Three", False),
        ("c.png", 0, "", True),
    ]
