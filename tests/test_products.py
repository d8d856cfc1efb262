import pytest
import torch
from torch.autograd.functional import jacobian
from torch.func import grad, jvp, vmap

from tceem_avalanche.devices import product


@pytest.mark.parametrize("shape", [(3, 300), (200, 300), (4, 50, 300)])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_product_and_its_gradients_are_those_of_double_precision(shape, transposed):
    torch.manual_seed(0)
    matrix = torch.randn(90, 300).T if transposed else torch.randn(300, 90)
    given, results = (torch.randn(shape), matrix, torch.randn(180)[::2]), []
    for kind, multiply in (torch.float32, product), (torch.float64, lambda x, m, b: x @ m + b):
        parts = [part.to(kind).detach().requires_grad_() for part in given]
        (result := multiply(*parts)).sin().sum().backward()
        results.append([tensor.double() for tensor in (result, *(part.grad for part in parts))])
    torch.testing.assert_close(*results, atol=5e-3, rtol=1e-4)


def test_a_slice_of_columns_multiplies_like_its_copy():
    rows, matrix = torch.randn(300, 400)[:, :200], torch.randn(400, 300)[::2, :100]
    torch.testing.assert_close(product(rows, matrix), rows @ matrix, atol=1e-3, rtol=1e-4)


def test_a_gradient_can_be_differentiated_again():
    torch.manual_seed(0)
    given, results = (torch.randn(5, 7), torch.randn(7, 3)), []
    for multiply in product, torch.matmul:
        rows, matrix = (part.clone().requires_grad_() for part in given)
        (slope,) = torch.autograd.grad(multiply(rows, matrix).sin().sum(), rows, create_graph=True)
        results.append(torch.autograd.grad(slope.square().sum(), (rows, matrix)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_no_rows_give_no_rows_and_no_gradient():
    matrix = torch.randn(7, 3, requires_grad=True)
    product(torch.zeros(0, 7), matrix).sum().backward()
    assert torch.equal(matrix.grad, torch.zeros(7, 3))


USES = {
    "per-sample gradients": lambda f, x, m: vmap(grad(lambda m, x: f(x, m).sin().sum()), (None, 0))(
        m, x[:, None]
    ),
    "forward mode": lambda f, x, m: jvp(lambda x: f(x, m), (x,), (x,))[1],
    "a Jacobian at once": lambda f, x, m: jacobian(lambda x: f(x, m), x, vectorize=True),
    "sparse rows": lambda f, x, m: f(x.to_sparse(), m),
    "a change in place": lambda f, x, m: f(x[None], m).relu_(),
}


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")  # torch's own forward mode uses it
@pytest.mark.parametrize("use", USES)
def test_a_matrix_in_training_serves_what_torchs_product_serves(use):
    rows, matrix = torch.randn(5, 7), torch.randn(7, 3, requires_grad=True)
    torch.testing.assert_close(*(USES[use](f, rows, matrix) for f in (product, torch.matmul)))


def test_a_wrong_width_is_told_by_its_shapes():
    with pytest.raises(RuntimeError, match="5x6 and 7x3"):
        product(torch.randn(5, 6), torch.randn(7, 3, requires_grad=True))
