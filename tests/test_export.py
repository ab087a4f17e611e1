"""Models and modules that leave Python: torch.compile, torch.export and ONNX."""

import copy
import io
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

import polyframe as pf
from polyframe_torch.nn import CascadeModule, PackageLayer, as_module

DATA = np.random.default_rng(0).normal(size=(400, 3)) * [1, 100, 0.01] + [0, 1000, 0]
X, QUERIES = DATA[:300], DATA[300:]
Y = np.c_[np.sin(2 * X[:, 0]) + X[:, 1] / 100, np.abs(X[:, 2]) * 100]
LABELS = np.random.default_rng(1).normal(X[:, 0] / X[:, 0].std()) > 0  # noisy, so none is certain
SMALL = {"widths": [4], "epochs": 3, "members": 2}
FITS = {
    "spline": lambda: pf.fit_spline(X[:80], Y[:80, 0]),
    "cascade": lambda: pf.fit_cascade(X, Y, **SMALL | {"epochs": 15}),
    "classifier": lambda: pf.fit_cascade(X, LABELS, loss="cross-entropy", **SMALL),
}
ROWS = ({0: torch.export.Dim("rows")},)


@pytest.fixture(scope="module", params=FITS)
def converted(request):
    model = FITS[request.param]()
    return model, as_module(model)


def test_a_module_gives_the_models_values_and_derivatives(converted):
    model, module = converted
    queries = torch.tensor(QUERIES, requires_grad=True)
    found = module(queries)
    assert_allclose(found.detach(), model(QUERIES), atol=1e-8)
    (gradient,) = torch.autograd.grad(found.square().sum(), queries)
    assert_allclose(gradient, model.vjp(QUERIES, 2 * model(QUERIES)), rtol=1e-6, atol=1e-6)
    for query in (QUERIES[0], QUERIES[:0], QUERIES.reshape(4, 25, 3)):
        assert_allclose(module(torch.tensor(query)).detach(), model(query), atol=1e-8)
    assert module(queries.float()).dtype == torch.float32
    with pytest.raises(pf.InputError, match="2 columns"):
        module(queries[:, :2])


def test_a_module_trains_moves_and_pickles(converted):
    model, module = converted
    queries, before = torch.tensor(QUERIES), model(QUERIES)
    trained = pickle.loads(pickle.dumps(module))
    assert_close(trained(queries), module(queries))
    target = torch.tensor(before + 0.1 * (-1) ** np.arange(model.outputs))
    optimiser, losses = torch.optim.Adam(trained.parameters(), 3e-3), []
    for _ in range(60):
        optimiser.zero_grad()
        losses.append((trained(queries) - target).square().mean())
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.5 * losses[0]
    assert np.array_equal(model(QUERIES), before)
    elsewhere = copy.deepcopy(module).to("meta", torch.float32)(queries.to("meta").float())
    assert (elsewhere.device.type, elsewhere.shape) == ("meta", before.shape)


def assert_compiles_and_exports(module, queries):
    def results(call, owner):
        given = queries.clone().requires_grad_()
        found = call(given)
        return found, torch.autograd.grad(found.square().sum(), [given, *owner.parameters()])

    expected = results(module, module)
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    assert_close(results(compiled, module), expected)
    file = io.BytesIO()
    torch.export.save(torch.export.export(module, (queries[:5],), dynamic_shapes=ROWS), file)
    loaded = torch.export.load(file).module()
    assert_close(loaded(queries), expected[0])
    with warnings.catch_warnings(action="ignore"):  # of its deprecation, and of shapes
        assert_close(torch.jit.trace(module, queries[:5])(queries), expected[0])
    return loaded


@pytest.mark.parametrize("converted", ["spline", "cascade"], indirect=True)
def test_a_fitted_module_compiles_whole_and_exports(converted):
    program = assert_compiles_and_exports(converted[1], torch.tensor(QUERIES))
    assert "ops.polyframe" not in program.code


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_layers_compile_whole_and_export(random, dtype):
    def draw(*shape):
        return torch.tensor(random.random(shape), dtype=dtype)

    kernel = pf.Kernel.classical(1.5, shift=0.1)
    first = PackageLayer(draw(8, 2), draw(8), train_centres=True, kernel=kernel)
    last = PackageLayer(draw(6, 1), draw(2, 6, 3), smoothing=0.01)
    assert_compiles_and_exports(CascadeModule(first, last), draw(9, 2))


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("converted", ["cascade", "classifier"], indirect=True)
def test_onnxruntime_gives_a_cascades_answers(converted, tmp_path):
    import onnxruntime

    model, module = converted
    file = tmp_path / "model.onnx"
    example = (torch.tensor(X[:5]),)
    torch.onnx.export(module.eval(), example, file, input_names=["X"], dynamic_shapes=ROWS)
    session = onnxruntime.InferenceSession(file)
    for queries in (QUERIES, QUERIES[:1], 3 * QUERIES):
        assert_allclose(session.run(None, {"X": queries})[0], model(queries), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "kernel", [pf.Kernel.from_cutoff(3.0, exact=True), pf.Kernel.classical(5, 3)]
)
def test_a_module_follows_any_kernel(field, kernel):
    centres, values, queries = field
    package = pf.Package(centres, values, kernel=kernel)
    found = as_module(package)(torch.tensor(2 * queries))
    assert_allclose(found.detach(), package(2 * queries), atol=1e-8)


def test_what_a_module_cannot_hold_is_refused(field):
    frame = pd.DataFrame({"x": X[:60, 0], "soil": np.where(X[:60, 1] > 1000, "clay", "sand")})
    with pytest.raises(pf.InputError, match="'soil' is a category"):
        as_module(pf.fit_cascade(frame, Y[:60], **SMALL))
    with pytest.raises(pf.InputError, match="fit_spline or fit_cascade"):
        as_module(pf.Domain(field[0], dim=2, radius=1))
    with pytest.raises(pf.InputError, match="fixed graph"):
        as_module(pf.fit_embedding(field[0]))
