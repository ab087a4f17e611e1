"""The demonstration: each operator on real data that a dependency ships."""

import tempfile
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import cbook, colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LightSource
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import polyframe as pf
from polyframe import plot
from polyframe.backend.arrays import Array


def run(picture: Path) -> None:
    """Print hold-out errors and times, and save a picture."""
    figure = Figure(figsize=(11, 8.8), layout="constrained")
    parts = (_terrain, _cascade, _domain, _raw_table)
    for part, axes in zip(parts, figure.subplots(2, 2).flat, strict=True):
        start = time.perf_counter()
        finding = part(axes, np.random.default_rng(0))
        print(f"{finding} ({time.perf_counter() - start:.1f} s)", flush=True)
    figure.savefig(picture, dpi=100)
    print(f"Picture: {picture}")


def _heights() -> Array:
    """Part of Matplotlib's elevation model of the Jacksboro fault, in metres."""
    with np.load(cbook.get_sample_data("jacksboro_fault_dem.npz", asfileobj=False)) as file:
        return file["elevation"][100:300, 100:300]


def _terrain(axes: Axes, random: np.random.Generator) -> str:
    heights = _heights()
    cells = np.indices(heights.shape).reshape(2, -1).T
    known, held_out = np.split(random.permutation(len(cells)), [4000])
    package = pf.Package(cells[known], heights.flat[known], kernel=pf.Kernel.classical())
    surface = package(cells).reshape(heights.shape)
    axes.imshow(
        LightSource().shade(surface, colormaps["gist_earth"], blend_mode="soft", vert_exag=0.05)
    )
    axes.set(title="Package: terrain from 4,000 heights", xticks=[], yticks=[])
    error = np.sqrt(np.mean((surface - heights).flat[held_out] ** 2))
    return f"Package: hold-out RMSE {error:.1f} m on terrain that spans {np.ptp(heights)} m"


def _cascade(axes: Axes, random: np.random.Generator) -> str:
    """scikit-learn's 8 x 8 handwritten digits."""
    images, labels = load_digits(return_X_y=True)
    known, held_out = np.split(random.permutation(len(labels)), [1400])
    model = pf.fit_cascade(images[known], labels[known], loss="cross-entropy", epochs=40, members=2)
    plot.history(model, ax=axes).set(title="Cascade: learning digits")
    wrong = np.mean(model(images[held_out]).argmax(axis=1) != labels[held_out])
    return f"Cascade: hold-out error {wrong:.1%} on handwritten digits"


def _domain(axes: Axes, random: np.random.Generator) -> str:
    """Elevations are a surface in space. Points lifted from it, or pushed into it, are not."""
    heights = _heights()
    north, east = np.indices(heights.shape)
    ground = np.stack([74 * east, 93 * north, heights], axis=-1).reshape(-1, 3)  # metres
    sample, held_out = np.split(random.permutation(ground), [36_000])
    domain = pf.fit_domain(sample)
    lifted = held_out + np.outer(random.choice([-200, 200], len(held_out)), [0, 0, 1])
    on, off = (domain.contains(points).mean() for points in (held_out, lifted))

    x, z = np.meshgrid(np.linspace(0, 4000, 200), np.linspace(200, 1200, 80))
    inside = domain.contains(np.stack([x, np.full_like(x, 9300), z], axis=-1))
    axes.contourf(x, z, inside, levels=[0.5, 1.5], colors=["#b5d4ee"])
    axes.plot(74 * np.arange(55), heights[100, :55], ".k")
    axes.set(title="Domain: a cut through the ground", xlabel="east (m)", ylabel="height (m)")
    return f"Domain: accepts {on:.1%} of held-out ground, and {off:.1%} of points 200 m off it"


def _raw_table(axes: Axes, _: np.random.Generator) -> str:
    """How far Google's share price swung on each day, from Matplotlib's sample of 2004 to 2008."""
    with np.load(cbook.get_sample_data("goog.npz", asfileobj=False)) as file:
        days = file["price_data"]
    swing = 100 * (days["high"] - days["low"]) / days["open"]
    columns = {
        "date": days["date"],
        "weekday": np.array([f"{day:%A}" for day in days["date"].tolist()]),
        "since last session": np.diff(days["date"], prepend=np.datetime64("NaT", "D")),
        "shares traded": days["volume"],
        "closed up": days["close"] > days["open"],
        "last swing": np.r_[np.nan, swing[:-1]],
    }
    known, held_out = np.split(np.arange(len(days)), [850])
    table = _table(columns, known)
    with tempfile.TemporaryDirectory() as folder:
        pf.fit_cascade(table, swing[known]).save(path := Path(folder, "swing.safetensors"))
        model = pf.load(path)
    queries = _table(columns, held_out)
    found, (low, high), truth = model(queries), model.interval(queries), swing[held_out]

    dates = days["date"][held_out]
    axes.fill_between(dates, low, high, color="#b5d4ee", label="95% interval")
    axes.plot(dates, found, label="predicted")
    axes.plot(dates, truth, ".k", markersize=3, label="measured")
    axes.set(title="Raw table: a share's daily swing, from a saved model", ylabel="swing (%)")
    axes.tick_params("x", rotation=30)
    axes.legend()
    error, baseline = (np.mean(np.abs(guess - truth)) for guess in (found, np.median(swing[known])))
    return (
        f"Raw table: trained on a {type(table).__name__} of dates, text, flags and gaps, saved and "
        f"loaded; mean error on later days {error:.2f}, against the median's {baseline:.2f}"
    )


def _table(columns: dict[str, Array], rows: Array) -> Any:
    """A pandas DataFrame; or, since polyframe does not need pandas, the dictionary itself."""
    chosen = {name: column[rows] for name, column in columns.items()}
    return import_module("pandas").DataFrame(chosen) if find_spec("pandas") else chosen
