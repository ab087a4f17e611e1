"""Packages, patchworks and fitted splines of format 1."""

from functools import partial

from polyframe.storage.format1.nodes import Node, Step, operator, tagged


def _model(node: Node) -> Node:
    report = tagged("spline-report", node["report"])
    return operator("spline-model", node, amplitude=node["calibrated"], report=report)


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
