import numpy as np
import pytest

from mlbench.geometry.linalg.partial_eigh import compute_partial_eigh


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
@pytest.mark.parametrize("order", [4, 20, 90])
@pytest.mark.parametrize("spectrum", ["distinct", "repeated", "zero"])
def test_partial_eigh_recovers_a_known_spectrum(spectrum, order, scale):
    expected = {
        "distinct": np.linspace(3, -1, order),
        "repeated": 1.0 * (np.arange(order) < 3),
        "zero": np.zeros(order),
    }[spectrum]
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(order, order))).Q
    matrix = basis * expected @ basis.T
    values, vectors = compute_partial_eigh(scale * matrix, 6)
    vector_count = min(order, 6)
    np.testing.assert_allclose(values / scale, expected, atol=1e-12)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(vector_count), atol=1e-12)
    np.testing.assert_allclose(matrix @ vectors, vectors * expected[:vector_count], atol=1e-12)
