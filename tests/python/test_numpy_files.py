"""`umiak run` on files as NumPy itself writes them."""

import numpy as np
import pytest


@pytest.fixture
def scores(call, folder, tmp_path):
    def run(given):
        call("umiak", "run", folder, "--input", given, "--output-dir", "out")
        return np.load(tmp_path / "out/output_0.npy")

    return run


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(("dtype", "order"), [("<f4", "F"), (">f4", "C"), (">f4", "F")])
def test_every_order_and_version_of_npy(scores, tmp_path, image, expected, version, dtype, order):
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array(file, image.astype(dtype, order), version)
    np.testing.assert_allclose(scores("x.npy"), expected, atol=1e-5)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_with_names_and_without(scores, tmp_path, image, expected, save):
    save(tmp_path / "named.npz", image=np.asfortranarray(image))
    save(tmp_path / "unnamed.npz", image)
    save(tmp_path / "more.npz", notes=np.array(["a caption"]), image=image)
    for given in ("named.npz", "unnamed.npz", "image=unnamed.npz", "image=more.npz"):
        np.testing.assert_allclose(scores(given), expected, atol=1e-5)
