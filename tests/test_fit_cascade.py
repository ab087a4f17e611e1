"""Training cascades: what the model predicts."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import polyframe as pf
from polyframe.backend.choice import host
from polyframe.fitting.cascades.network import Network, Parameters

QUICK = {"widths": [8], "epochs": 3, "members": 3}
SMALL = {"widths": [16, 16], "members": 3}


@pytest.fixture(scope="module")
def data():
    """Mixed units, a constant column, and two outputs of different size."""
    unit = np.random.default_rng(0).uniform(-1, 1, (2500, 3))
    X = np.c_[unit * [1, 1e4, 1e-3] + [0, 6e6, 0], np.full(2500, 0.1)]
    Y = np.c_[np.sin(3 * unit[:, 0]) * unit[:, 1], 978_000 + 50 * unit[:, 2] * unit[:, 0]]
    return X[:2000], Y[:2000], X[2000:], Y[2000:]


@pytest.fixture(scope="module")
def model(data):
    return pf.fit_cascade(*data[:2], widths=[16, 16], epochs=40, members=6)


@pytest.fixture(scope="module")
def stepped():
    """A classifier whose classes alternate many times along one input, which needs profiles."""
    X = np.random.default_rng(0).random((3000, 2))
    labels = np.array(["a", "b", "c"])[(X[:, 0] * 40).astype(int) % 3]
    settings = {"loss": "cross-entropy", "widths": [8], "epochs": 30, "members": 3}
    fitted = pf.fit_cascade(X[:2500], labels[:2500], **settings)
    return fitted, X[2500:], labels[2500:]


def relative_error(model, X, Y):
    return np.sqrt(np.mean((model(X) - Y) ** 2, axis=0)) / Y.std(axis=0)


def test_it_predicts_in_the_callers_units(data, model):
    assert (relative_error(model, *data[2:]) < 0.03).all()
    assert len(model.report.history) == len(model.report.validation) == 40
    assert model.report.history[-1] < 0.01 * model.report.history[0]


def test_sharp_effects_of_one_input_are_learned(stepped):
    model, X, labels = stepped
    assert model.classes.tolist() == ["a", "b", "c"]
    assert_allclose(model(X).sum(axis=1), 1)
    assert np.mean(model.classes[model(X).argmax(axis=1)] == labels) > 0.9


def test_derivatives_are_in_the_callers_units(data, model, stepped):
    for fitted, X, steps in [
        (model, data[2][:20], np.array([1e-6, 1e-2, 1e-9, 1])),
        (*stepped[:2], np.full(2, 1e-8)),
    ]:
        X, G = X[:20], np.random.default_rng(0).normal(size=fitted(X[:20]).shape)
        changes = np.stack([(fitted(X + h) - fitted(X - h)) / 2 for h in np.diag(steps)], axis=-1)
        agree = np.isclose(fitted.jacobian(X) * steps, changes, atol=1e-9, rtol=1e-4)
        assert agree.all(axis=(1, 2)).sum() >= 18  # a step may cross a knot of a profile
        expected = np.einsum("rm,rmn->rn", G, fitted.jacobian(X))
        assert_allclose(fitted.vjp(X, G), expected, rtol=1e-7, atol=1e-9)
        tensor = torch.tensor(X, requires_grad=True)
        (fitted(tensor) * torch.tensor(G)).sum().backward()
        assert_allclose(tensor.grad, expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_smooth_data_gives_smooth_slopes(random, noise):
    X = random.uniform(-1, 1, (2200, 2))
    y = np.sin(3 * X[:, 0]) + X[:, 1] ** 2 + noise * random.normal(size=2200)
    slopes = pf.fit_cascade(X[:2000], y[:2000], **SMALL).jacobian(X[2000:])
    true = np.c_[3 * np.cos(3 * X[2000:, 0]), 2 * X[2000:, 1]]
    assert np.linalg.norm(slopes - true) < (0.02 + noise) * np.linalg.norm(true)


def test_a_model_moves(backend, data, model, stepped):
    for fitted, X in ((model, data[2]), stepped[:2]):
        for method in ("__call__", "std", "jacobian"):
            found, expected = (getattr(m, method)(X[:9]) for m in (fitted.to(backend), fitted))
            assert_allclose(found, expected, atol=1e-9, rtol=1e-7)


def test_rows_are_independent(data, model, stepped):
    for fitted, X in ((model, data[2]), stepped[:2]):
        X, expected = X[:6].copy(), fitted(X[:6])
        X[2, 0], X[3, -1], expected[2:4] = np.nan, np.inf, np.nan
        assert_allclose(fitted(X), expected, rtol=1e-12)
        assert_allclose(fitted(X.reshape(2, 3, -1)), expected.reshape(2, 3, -1), rtol=1e-12)
        assert fitted(X[:0]).shape == fitted.std(X[:0]).shape == (0, expected.shape[1])


def test_probabilities_are_calibrated(random):
    X = random.normal(size=(6000, 3))
    chance = 1 / (1 + np.exp(-2 * X[:, 0] * X[:, 1] - X[:, 2]))
    labels = random.random(6000) < chance
    model = pf.fit_cascade(X[:4000], labels[:4000], loss="cross-entropy", **SMALL)
    assert np.abs(model(X[4000:])[:, 1] - chance[4000:]).mean() < 0.04


def test_the_spread_grows_away_from_the_data(data, model):
    far = data[2] * [4, 1, 4, 1]
    assert (np.median(model.std(far), axis=0) > 2 * np.median(model.std(data[2]), axis=0)).all()
    with pytest.raises(pf.InputError, match="members"):
        pf.fit_cascade(*data[:2], validation=0, **QUICK | {"members": 1}).std(far)


def test_pure_noise_is_not_learned(random):
    X, y = random.normal(size=(2, 400, 5)), random.normal(size=400)
    model = pf.fit_cascade(X[0], y, **SMALL | {"members": 9})  # three folds
    assert model.report.epoch < len(model.report.history)
    assert model(X[1]).std() < 0.3


def test_unneeded_inputs_are_muted(random):
    X = random.normal(size=(600, 200))
    y = X[:, :4].sum(axis=1)
    assert relative_error(pf.fit_cascade(X[:400], y[:400], members=1), X[400:], y[400:]) < 0.3


def test_heavy_tails_and_a_stray_cell_do_no_harm(random):
    Z = random.normal(size=(2500, 2))
    X, y = np.c_[np.exp(2 * Z[:, 0]), Z[:, 1]], np.tanh(Z[:, 0]) * Z[:, 1]
    X[0, 1] = 1e12
    with pytest.warns(UserWarning, match=r"column 1 of `X` .* \[0\] \(1 in all"):
        model = pf.fit_cascade(X[:2000], y[:2000], **SMALL)
    assert relative_error(model, X[2000:], y[2000:]) < 0.15


def test_weights(random, data):
    X = np.tile(random.random((600, 1)), (2, 1))
    y, weights = np.repeat([0.0, 1.0], 600) + X[:, 0], np.repeat([1, 3], 600)
    assert pf.fit_cascade(X, y, weights=weights, widths=[4], epochs=14, members=6)(
        [0.5]
    ) == pytest.approx(1.25, abs=0.04)
    kept = np.arange(2000) % 3 > 0
    weighted = pf.fit_cascade(*data[:2], weights=kept, **QUICK)
    assert_array_equal(
        weighted(data[2]), pf.fit_cascade(data[0][kept], data[1][kept], **QUICK)(data[2])
    )


@pytest.mark.parametrize("loss", ["squared", "cross-entropy"])
def test_gauss_newton(backend, data, loss):
    X, Y, fresh, true = data
    settings = {"trainer": "gauss-newton", "widths": [16, 16], "epochs": 10, "members": 1}
    if loss == "squared":
        assert (relative_error(pf.fit_cascade(X, Y, **settings), fresh, true) < 0.2).all()
    else:
        chances = pf.fit_cascade(X, Y[:, 0] > 0, loss=loss, **settings)(fresh)
        assert np.mean(chances.argmax(axis=1) == (true[:, 0] > 0)) > 0.9


def test_500_layers_train_in_float32(data):
    X, Y, fresh, true = (array.astype(np.float32) for array in data)
    model = pf.fit_cascade(X, Y[:, 0], widths=[25] * 500, epochs=16, members=1)
    assert model(fresh).dtype == np.float32
    assert relative_error(model, fresh, true[:, 0]) < 0.4


def test_a_layer_is_a_true_package(data, model, random):
    layer, X = model.operator.packages[1], random.normal(size=(7, 16)) / 4
    general = pf.Package(layer.centres, layer.values, kernel=layer.kernel)
    for method in ("__call__", "jacobian", "hessian"):
        assert_allclose(getattr(layer, method)(X), getattr(general, method)(X), atol=1e-9)
    assert_allclose(layer.with_values(-layer.values)(X), -layer(X), atol=1e-9)


def test_training_follows_the_true_gradient(random):
    network = Network(host(), 1, 1, [3, 3, 3, 2])
    values = [random.normal(size=(2, *p.shape)) / 2 for p in network.initial(random, 0)]
    heights, gains = random.normal(size=(2, 2, 1, 5)) / 2, random.random((2, 1, 1))
    rows, G = random.random((2, 30, 3)), random.normal(size=(2, 30, 2))
    rows[..., 1] = random.integers(0, 4, (2, 30))
    X, by_heights = network.enter(Parameters(values, gains, heights), rows)
    (by_input, *_), by_layer = network.through(values, X)[1](G, True)
    for i, gradient in enumerate([*network.grouped(by_layer), by_heights(by_input)]):
        h = 1e-6 * random.normal(size=gradient.shape)
        change = 0
        for sign in (1, -1):
            moved = [*values, heights]
            moved[i] = moved[i] + sign * h
            change += sign * network.scores(Parameters(moved[:-1], gains, moved[-1]), rows)
        assert np.sum(gradient * h) == pytest.approx(np.sum(G * change) / 2, rel=1e-5)


def test_tables_and_labels_as_people_hold_them(data):
    frame = pd.DataFrame(data[0], columns=list("abcd"))
    model = pf.fit_cascade(frame, pd.Series(data[1][:, 0]), **QUICK)
    assert model.feature_names == tuple("abcd")
    assert_array_equal(model(frame[list("dcba")].assign(e="unused")), model(data[0]))
    with pytest.raises(pf.InputError, match=r"lacks the columns \['c'\]"):
        model(frame.rename(columns={"c": "z"}))

    words, settings = np.where(data[0][:, 0] > 0, "yes", "no"), QUICK | {"loss": "cross-entropy"}
    expected = pf.fit_cascade(data[0], words, **settings)(data[2])
    for labels in (list(words), pd.Series(words, dtype="category"), torch.tensor(words == "yes")):
        found = pf.fit_cascade(data[0], labels, backend="numpy", **settings)(data[2])
        assert_array_equal(found, expected)
    assert pf.fit_cascade(torch.tensor(data[0]), words, **settings).classes.tolist() == [
        "no",
        "yes",
    ]


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_a_few_rows_and_a_constant_target(random, rows):
    X = random.random((rows, 3))
    assert_allclose(pf.fit_cascade(X, np.full(rows, 0.1), **QUICK)(X), 0.1, rtol=1e-15)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"X": [[0, 1], [1, np.inf], [2, 0]]}, "`X` has inf in row 1, column 1"),
        ({"Y": [0, 1]}, "3 rows"),
        ({"Y": ["a", "b", "a"]}, "holds text .* labels"),
        ({"Y": ["a", None, "b"], "loss": "cross-entropy"}, "no label in row 1"),
        ({"Y": [0.5, 1.2, 3], "loss": "cross-entropy"}, "continuous"),
        ({"Y": [1, 1, 1], "loss": "cross-entropy"}, "one class"),
        ({"loss": "hinge"}, "'cross-entropy'"),
        ({"widths": 32}, "for each layer"),
        ({"widths": [10**6] * 2}, "GB"),
        ({"validation": 1.5}, "share"),
        ({"validation": ([[0, 1, 2]], [0])}, "2 columns"),
        ({"validation": ([[0, 1]], [[0, 1]])}, "2 outputs"),
        ({"Y": [1, -1, 0], "loss": "poisson"}, "negative"),
        ({"Y": [0, 0, 0], "loss": "poisson"}, "above 0"),
        ({"weights": [1, -1, 1]}, "negative"),
        ({"time_limit": 0}, "seconds"),
    ],
)
def test_bad_input_is_named(changed, message):
    with pytest.raises(pf.InputError, match=message):
        pf.fit_cascade(**{"X": [[0, 1], [1, 2], [2, 0]], "Y": [0, 1, 0]} | changed)


def test_copies_of_rows_do_not_make_a_classifier_overconfident(random):
    X = random.normal(size=(4200, 6))
    labels = (X[:, 0] + random.normal(size=4200) > 0).astype(int)
    losses = []
    for rows in (np.arange(200), np.tile(np.arange(200), 5)):
        model = pf.fit_cascade(
            X[rows], labels[rows], loss="cross-entropy", epochs=30, widths=[16], members=6
        )
        losses.append(-np.log(model(X[200:])[np.arange(4000), labels[200:]]).mean())
    assert losses[1] < 1.1 * losses[0]


def test_repeated_inputs_with_fresh_labels_give_their_rates(random):
    cells, rates = np.mgrid[:2, :2, :2].reshape(3, -1).T, np.linspace(0.1, 0.9, 8)
    X, labels = np.tile(cells, (300, 1)), random.random(2400) < np.tile(rates, 300)
    model = pf.fit_cascade(X, labels, loss="cross-entropy", epochs=20, members=2)
    assert model.report.validation
    assert_allclose(model(cells)[:, 1], rates, atol=0.08)
