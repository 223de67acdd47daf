"""Verification from Python."""

import numpy as np
import pytest

import umiak


def test_made_up_inputs_come_in_two_sizes(model):
    report = model.verify()
    assert report["passed"]
    assert len({tuple(trial["inputs"][0]["shape"]) for trial in report["trials"]}) == 2


def test_expected_arrays_decide(model, image, expected):
    assert model.verify(image, expected={"fetch_name_0": expected})["passed"]
    assert not model.verify(image, expected={"fetch_name_0": expected[::-1]})["passed"]


@pytest.mark.filterwarnings("ignore")
def test_paddle_agrees_and_locates_a_planted_fault(folder, image):
    pytest.importorskip("paddle", minversion="3")
    model = umiak.load(folder)
    assert model.verify(expected="paddle")["passed"]

    # Paddle reads the file afresh, and so computes something else from this operator on.
    graph = folder / "inference.json"
    edited = folder / "edited"
    edited.write_text(graph.read_text().replace('"avg"', '"max"'))
    edited.replace(graph)
    report = model.verify(np.ascontiguousarray(image), expected="paddle")
    assert not report["passed"]
    culprit = next(layer for layer in report["trials"][0]["layers"] if not layer["passed"])
    assert culprit["operator"].startswith("pool2d")
