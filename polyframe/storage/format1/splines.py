"""Packages, patchworks and fitted splines of format 1."""

from functools import partial

import numpy as np

from polyframe.storage.format1.nodes import Node, Step, operator, tagged


def _model(node: Node) -> Node:
    """One part served all outputs. No rows, residuals or error in gaps were kept."""
    old, inputs, outputs = node["report"], node["inputs"], node["offset"].shape[1]
    noise, loo_error = (np.array(old[key], float, ndmin=1) for key in ("noise", "loo_error"))
    settings = tagged(
        "spline-settings",
        {},
        outputs=list(range(outputs)),
        kernel=node["operator"]["kernel"],
        metric=tagged("spline-metric", {}, rows=1 / node["scale"]),
        smoothing=old["smoothing"],
        automatic=False,
    )
    calibration = tagged(
        "spline-calibration",
        {},
        amplitude=node["calibrated"],
        noise=noise[None] ** 2,
        growth=node["growth"],
        roughness=None,
    )
    report = tagged(
        "spline-report",
        {},
        settings=[settings],
        sources=np.arange(inputs),
        flat=node["flat"],
        noises=noise,
        loo_errors=loo_error,
        gap_errors=np.full(outputs, np.nan),
        all_residuals=np.empty((0, outputs)),
        outliers=np.empty(0, np.int64),
    )
    part = tagged("spline-part", node, settings=settings, calibration=calibration)
    model = operator("spline-model", node, parts=[part], rows=None, report=report)
    encoder = {"schema": model["schema"], "codes": np.empty(0), "fill": np.zeros(inputs)}
    return model | {"encoder": tagged("plain-encoder", encoder)}


def _patchwork(node: Node) -> Node:
    return operator("patchwork", node, amplitude=node["calibrated"])


STEPS: dict[str, Step] = {
    "Kernel": partial(tagged, "kernel"),
    "Frame": partial(tagged, "frame"),
    "Package": partial(operator, "package"),
    "Cells": partial(tagged, "cells"),
    "Patches": partial(tagged, "patches"),
    "Patchwork": _patchwork,
    "Growth": partial(tagged, "growth"),
    "Report": dict,  # one class served all models, so the model gives it its tag
    "SplineModel": _model,
}
