import numpy as np
import pytest
import torch

from graphrec import GraphrecError
from graphrec.ops import spectrum
from graphrec.ops.spectrum import chebyshev_series, top_eigenvectors

CPU = torch.device("cpu")


def with_eigenvalues(values):
    torch.manual_seed(0)
    vectors = torch.linalg.qr(torch.randn(len(values), len(values))).Q
    return vectors, (vectors * values @ vectors.T).matmul


def test_a_series_applies_numpys_polynomial_to_each_eigenvalue():
    values, coefficients = torch.linspace(0, 1, 9), [0.5, -0.4, 0, 0.2, 0.1]
    vectors, operator = with_eigenvalues(values)
    gains = torch.tensor(np.polynomial.chebyshev.chebval(1 - 2 * values.numpy(), coefficients))
    found = chebyshev_series(operator, coefficients, vectors)
    torch.testing.assert_close(found, vectors * gains.float(), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "values",
    [
        0.9 ** torch.arange(200),
        1 / torch.arange(1, 201) ** 0.3,
        torch.cat([torch.ones(12), torch.linspace(0.8, 0, 188)]),  # twelve components
        torch.cat([torch.linspace(1, 0.1, 7), torch.zeros(193)]),  # fewer than were asked for
    ],
)
def test_it_finds_the_space_of_the_top_eigenvectors(values):
    vectors, operator = with_eigenvalues(values)
    found, wanted = top_eigenvectors(operator, 200, 12, CPU), vectors[:, :12] * (values[:12] > 0)
    torch.testing.assert_close(found @ found.T, wanted @ wanted.T, atol=5e-3, rtol=0)


def test_it_converges_among_nearly_equal_eigenvalues():
    values = torch.linspace(0, torch.pi / 2, 5000).cos().square().unsqueeze(1)  # a long cycle's
    found = top_eigenvectors(values.mul, 5000, 8, CPU)
    assert (values * found.square()).sum(0).min() > 0.995


def test_not_converging_is_an_error(monkeypatch):
    monkeypatch.setattr(spectrum, "_ROUNDS", 1)
    with pytest.raises(GraphrecError, match=r"did not converge.*rank=0"):
        top_eigenvectors(with_eigenvalues(torch.linspace(0, 1, 200))[1], 200, 12, CPU)
