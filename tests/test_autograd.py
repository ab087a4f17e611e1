"""Torch's autograd through operators and modules."""

import numpy as np
import pytest
import torch
from conftest import GPUS
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import polyframe as pf
from polyframe.backend.choice import owner
from polyframe.operators.cascades.layer import Layer
from polyframe_torch.nn import CascadeModule, PackageLayer


@pytest.fixture(params=["cpu", *(["cuda"] if GPUS else [])])
def draw(request, random):
    return lambda *shape: torch.tensor(random.random(shape), device=request.param)


@pytest.fixture
def module(draw):
    first = PackageLayer(draw(8, 2), draw(8), train_centres=False, smoothing=0.01)
    return CascadeModule(first, PackageLayer(draw(6, 1), draw(6, 3), smoothing=0.01))


@pytest.mark.parametrize(
    "kernel",
    [
        None,
        pf.Kernel(),
        pf.Kernel.from_cutoff(0.3, exact=True),
        *map(pf.Kernel.classical, (1, 3, 4)),
    ],
    ids=repr,
)
def test_first_and_second_gradients_by_everything(draw, kernel):
    def function(X, centres, values, smoothing):
        return pf.Package(centres, values, kernel=kernel, smoothing=smoothing / 100)(X)

    arguments = [a.requires_grad_() for a in (draw(3, 2), draw(8, 2), draw(2, 8, 2), draw(8))]
    assert gradcheck(function, arguments, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(function, arguments, fast_mode=True)


def test_jacobians_and_vjps_are_differentiable(draw):
    centres = draw(8, 2)

    def function(X, values, G):
        package = pf.Package(centres, values)
        return package.jacobian(X), package.vjp(X, G)

    assert gradcheck(function, [draw(n, 2).requires_grad_() for n in (3, 8, 3)], fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("where", ["numpy", None])
def test_the_gradient_at_a_centre_is_right_on_any_backend(draw, dtype, where):
    centres = draw(20, 2).to(dtype)
    package = pf.Package(centres, centres.sum(1).sin(), backend=where)
    with torch.inference_mode():
        expected = package.jacobian(centres).cpu().numpy()
    X = centres.clone().requires_grad_()
    package(X).sum().backward()
    np.testing.assert_allclose(X.grad.cpu(), expected, atol=1e-5)


def test_a_graph_is_never_dropped_silently(draw):
    values, X = draw(8).requires_grad_(), draw(3, 2)
    package = pf.Package(draw(8, 2), values)
    with torch.no_grad():
        package(X)
    assert package(X).requires_grad
    with pytest.raises(pf.InputError, match="requires grad"):
        package.to("numpy")
    with pytest.raises(pf.InputError, match="not differentiable"):
        pf.Domain(draw(8, 2), dim=2, radius=1).score(X.requires_grad_())
    assert not pf.fit_cascade(draw(8, 2), values, widths=[2], epochs=1)(X.detach()).requires_grad


def test_the_backward_pass_stores_no_kernel_matrix(draw):
    package, saved = pf.Package(draw(300, 2), draw(300).requires_grad_()), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.numel()) or t, lambda t: t
    ):
        package(draw(1000, 2).requires_grad_())
    assert 0 < sum(saved) < 20_000


def test_a_module_learns_from_a_loss_on_its_gradients(draw):
    layer = PackageLayer(draw(12, 2), 0 * draw(12), train_centres=True, smoothing=1e-3)
    X = draw(50, 2).requires_grad_()
    optimiser = torch.optim.Adam(layer.parameters(), 0.02)
    losses = []
    for _ in range(80):
        (slope,) = torch.autograd.grad(layer(X).sum(), X, create_graph=True)
        losses.append(((slope - X.detach()) ** 2).mean())
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.02 * losses[0]


def test_modules_convert_save_and_move(draw, module):
    X = draw(5, 2)
    expected = module(X)
    assert_close(module.to_operator()(X), expected)
    assert_close(CascadeModule.from_operator(module.to_operator())(X), expected)
    other = CascadeModule(PackageLayer(draw(8, 2), draw(8)), PackageLayer(draw(6, 1), draw(6, 3)))
    other(X)
    other.load_state_dict(module.state_dict())
    assert_close(other(X), expected)
    assert_close(
        other.to("cpu", torch.float32)(X.cpu().float()), expected.cpu().float(), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_function_transforms(draw, module, dtype):
    module, X = module.to(dtype), draw(4, 5, 2).to(dtype)
    close = {"atol": 1e-4 if dtype == torch.float32 else 1e-10, "rtol": 0}
    jacobians = torch.func.vmap(torch.func.jacrev(module))(X[0])[:, 0]
    assert_close(torch.func.vmap(module)(X), module(X), **close)
    assert_close(jacobians, module.to_operator().jacobian(X[0]), **close)
    assert_close(torch.func.jacfwd(module)(X[0, 0])[0], jacobians[0], **close)

    def with_values(values):
        return torch.func.functional_call(module, {"1.values": values}, X[0])

    values = draw(3, 6, 3).to(dtype)
    looped = torch.stack([with_values(v) for v in values])
    assert_close(torch.func.vmap(with_values)(values), looped, **close)


def test_a_compiled_network_gives_the_same_gradients(draw, module):
    network, X = torch.nn.Sequential(torch.nn.Tanh(), module, torch.nn.Tanh()), draw(5, 2)
    found, expected = (
        torch.autograd.grad(call(X).sum(), list(module.parameters()))
        for call in (torch.compile(network, backend="aot_eager"), network)
    )
    assert_close(found, expected)


def test_a_stacked_cascade_layer_is_differentiable_and_a_whole_package(draw):
    X = draw(3, 4, 2)
    layer = Layer(owner(X), draw(3, 5, 2))
    general = pf.Package(layer.centres, layer.values, kernel=layer.kernel)
    assert_close(torch.func.vmap(layer)(X), torch.func.vmap(general)(X))
    assert gradcheck(layer, X[0].requires_grad_(), fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(layer, X[0].requires_grad_(), fast_mode=True)
    own = {name for name in vars(pf.Package) if not name.startswith("_")}
    assert own <= set(vars(Layer))  # any other would read state that a layer lacks
