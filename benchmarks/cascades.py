"""`fit_cascade` with its defaults beside LightGBM and an MLP, on the test rows of public tables."""

import time

import lightgbm
import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

import polyframe as pf
from benchmarks.timing import best, figures, load, once, row
from polyframe.sklearn import CascadeRegressor

NEEDS_DATA = True
TABLES = (
    "kin40k",
    "pol",
    "protein",
    "california",
    "kin8nm",
    "power",
    "concrete",
    "energy",
    "letter",
    "adult",
)


def error(found, true, training):
    if true.dtype.kind == "f":
        return np.sqrt(np.mean((found - true) ** 2)) / training.std()
    return np.mean(found.argmax(axis=1) != true)


def ours(X, y, **settings):
    loss = "squared" if y.dtype.kind == "f" else "cross-entropy"
    return pf.fit_cascade(X, y, loss=loss, progress=False, **settings)


def trees(X, y):
    """63 leaves, a rate of 0.05, and early stopping on a tenth of the rows."""
    held, rest = np.split(np.random.default_rng(0).permutation(len(X)), [len(X) // 10])
    kind = lightgbm.LGBMRegressor if y.dtype.kind == "f" else lightgbm.LGBMClassifier
    model = kind(n_estimators=5000, num_leaves=63, learning_rate=0.05, n_jobs=1, verbose=-1)
    stop = lightgbm.early_stopping(50, verbose=False)
    model.fit(X[rest], y[rest], eval_X=X[held], eval_y=y[held], callbacks=[stop])
    return model.predict if y.dtype.kind == "f" else model.predict_proba


def core_seconds(fit, X, y):
    """A model, and the processor time that it took."""
    start = time.process_time()
    return fit(X, y), time.process_time() - start


def tables(folder):
    total = np.zeros(2)
    with threadpool_limits(1):
        for name in TABLES:
            X, y, queries, true = load(folder, name)
            models, seconds = zip(*(core_seconds(fit, X, y) for fit in (ours, trees)), strict=True)
            total += seconds
            yield figures(
                f"`{name}`: error", "LightGBM", *(error(m(queries), true, y) for m in models)
            )
            yield row(f"`{name}`: fit, 1 core", "LightGBM", *seconds)
            if name in ("kin40k", "protein"):
                times = (best(lambda m=m: m(X[:5000]), repeats=2) for m in models)
                yield row(f"`{name}`: predict 5,000 rows, 1 core", "LightGBM", *times)
                times = (best(lambda m=m: m(X[:1])) for m in models)
                yield row(f"`{name}`: predict 1 row", "LightGBM", *times)
    yield row("all ten: fit, 1 core", "LightGBM", *total)


def perceptron(X, y):
    """3 x 256, GELU, AdamW, one cycle to 5e-3, batches of 256, 40 epochs."""
    torch.manual_seed(0)
    mean, spread, nn = X.mean(axis=0), X.std(axis=0), torch.nn
    inputs, targets = (
        torch.tensor(a).float() for a in ((X - mean) / spread, (y - y.mean()) / y.std())
    )
    hidden = [m for n in (X.shape[1], 256, 256) for m in (nn.Linear(n, 256), nn.GELU())]
    net = nn.Sequential(*hidden, nn.Linear(256, 1))
    optimiser = torch.optim.AdamW(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, 40 * -(-len(X) // 256))
    for rows in (rows for _ in range(40) for rows in torch.randperm(len(X)).split(256)):
        optimiser.zero_grad()
        nn.functional.mse_loss(net(inputs[rows])[:, 0], targets[rows]).backward()
        optimiser.step()
        schedule.step()
    return lambda Q: (
        net(torch.tensor((Q - mean) / spread).float()).numpy(force=True)[:, 0] * y.std() + y.mean()
    )


def single(folder):
    X, y, queries, true = load(folder, "kin40k")
    settings = {"widths": [32] * 8, "epochs": 17, "members": 1, "validation": 0}
    with threadpool_limits(1):
        models, seconds = zip(
            once(lambda: ours(X, y, **settings)), once(lambda: perceptron(X, y)), strict=True
        )
        yield figures(
            "`kin40k`, one small member: error",
            "MLP",
            *(error(m(queries), true, y) for m in models),
        )
        yield row("the same: fit, 1 core", "MLP", *seconds)
        yield row("the same: predict 1 row", "MLP", *(best(lambda m=m: m(X[:1])) for m in models))
        for work, changed in [
            (
                "Gauss-Newton, 4 layers of 32, 10 epochs",
                {"trainer": "gauss-newton", "widths": [32] * 4, "epochs": 10},
            ),
            ("500 layers of 25, 6 epochs", {"widths": [25] * 500, "epochs": 6}),
        ]:
            model, seconds = once(lambda: ours(X, y, **settings | changed))
            found = error(model(queries), true, y)
            yield f"| `kin40k`, {work} | | {found:.3f} in {seconds:.3g} s | | |"


def mnist(folder):
    X, y, queries, true = load(folder, "mnist")
    model, seconds = core_seconds(ours, X, y)
    right = 1 - error(model(queries), true, y)
    yield f"| `mnist` | | {right:.2%} right in {seconds:.0f} core-seconds | | |"


def epoch_time(X, y, **settings):
    ends = []
    ours(X, y, epochs=2, callback=lambda _: ends.append(time.perf_counter()), **settings)
    return ends[1] - ends[0]


def growth(_):
    X = np.random.default_rng(0).standard_normal((10**6, 28), np.float32)
    y = np.sin(X[:, 0] * X[:, 1]) + X[:, 2]
    whole, quarter = (epoch_time(X[:rows], y[:rows]) for rows in (10**6, 250_000))
    yield row("an epoch of 1e6 rows of 28", "our epoch of 250,000", whole, quarter)
    times = (epoch_time(X[:50_000], y[:50_000], backend=name) for name in ("torch:cpu", "numpy"))
    yield row("Torch: an epoch of 50,000 rows", "our NumPy backend", *times)


def shift(folder):
    """Train on the rows below one input's 70th percentile, and predict the usual test rows."""
    for name, column in (("california", 6), ("power", 0), ("concrete", 0)):
        X, y, queries, true = load(folder, name)
        kept = X[:, column] < np.quantile(X[:, column], 0.7)
        model = CascadeRegressor(domain=True).fit(X[kept], y[kept])
        inside, found = model.in_domain(queries), model.predict(queries)
        errors = (error(found[rows], true[rows], y) for rows in (inside, ~inside))
        yield figures(
            f"`{name}`, shifted: error in the domain",
            f"the {1 - inside.mean():.0%} outside",
            *errors,
        )


def raw_table(folder, name, target):
    """A Parquet table, of which a random quarter is for testing."""
    frame = pd.read_parquet(folder / f"{name}.parquet").sample(frac=1, random_state=0)
    y, count = np.asarray(frame.pop(target)), len(frame) // 4
    return frame[count:], y[count:], frame[:count], y[:count]


def messy(folder):
    X, y, queries, true = raw_table(folder, "ames", "Sale_Price")
    low, high = ours(X, y.astype(float)).interval(queries)
    inside = np.mean((low <= true) & (true <= high))
    yield f"| `ames`: the 95% interval of a price | | {inside:.1%} inside | | |"

    X, y, queries, true = raw_table(folder, "mlc_churn", "churn")
    random = np.random.default_rng(0)

    def wrong(columns):
        known, asked = (
            frame.assign(**{f"noise {j}": random.normal(size=len(frame)) for j in range(columns)})
            for frame in (X, queries)
        )
        return np.mean(ours(known, y).classify(asked) != true)

    yield figures(
        "`mlc_churn` with 45 columns of noise: error", "ours without", wrong(45), wrong(0)
    )


def cores(folder):
    X, y, *_ = load(folder, "kin8nm")
    ours(X, y, epochs=1)
    both = once(lambda: ours(X, y))[1]
    with threadpool_limits(1):
        yield row("`kin8nm`: fit on two cores", "ours on one", both, once(lambda: ours(X, y))[1])


GROUPS = [tables, single, mnist, messy, cores, growth, shift]
