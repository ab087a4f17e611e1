"""What polyframe promises to a plugin."""

import ast
import builtins
import collections.abc
import contextlib
import inspect
import threading
import traceback
import typing

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import polyframe as pf
import polyframe.backend
from polyframe import sklearn as estimators
from polyframe_torch.cpu import CpuBackend


@pytest.mark.parametrize("kind", ["Backend", "GpuBackend", "Steps"])
def test_every_type_in_an_overridable_method_is_exported(kind):
    tree = ast.parse(inspect.getsource(getattr(polyframe.backend, kind)))
    named = set()
    for method in tree.body[0].body:
        if isinstance(method, ast.FunctionDef) and not method.name.startswith("_"):
            for annotation in (method.returns, *(a.annotation for a in method.args.args[1:])):
                nodes = list(ast.walk(annotation))
                named |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
                named |= {n.id for n in nodes if isinstance(n, ast.Name) and n.id[0].isupper()}
    standard = {name for m in (builtins, collections.abc, contextlib, typing) for name in dir(m)}
    assert "Array" in named
    assert named - standard <= set(polyframe.backend.__all__)


class Scoped(CpuBackend, TorchFunctionMode):
    """Notes where an array is computed outside `scope`, which a second GPU would refuse."""

    def __init__(self):
        CpuBackend.__init__(self, torch.device("cpu"))
        self.local, self.outside = threading.local(), set()

    @contextlib.contextmanager
    def scope(self):
        before, self.local.inside = getattr(self.local, "inside", False), True
        try:
            yield
        finally:
            self.local.inside = before

    def asarray(self, array):
        with self.scope():
            return super().asarray(array)

    def to_numpy(self, array):
        with self.scope():
            return super().to_numpy(array)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        fresh = isinstance(result, torch.Tensor) and result._base is None
        if fresh and not getattr(self.local, "inside", False):
            ours = [frame for frame in traceback.extract_stack() if "/polyframe/" in frame.filename]
            if function.__name__ != "detach" and result is not args[0]:
                self.outside.add(f"{ours[-1].filename}:{ours[-1].lineno}")
        return result


def ask(operator, X):
    """Call every public method that takes only a query, and read every property."""
    for name in ["__call__", *(name for name in dir(operator) if not name.startswith("_"))]:
        # Some do not suit this kind of model.
        with contextlib.suppress(pf.InputError, AttributeError):
            member = getattr(operator, name)
            if inspect.ismethod(member) and not name.startswith("block_"):
                parameters = inspect.signature(member).parameters.values()
                if [p.name for p in parameters if p.default is p.empty] == ["X"]:
                    member(X)


X = np.random.default_rng(0).random((120, 2))
y = np.sin(3 * X[:, 0]) + X[:, 1]
SMALL = {"widths": [4], "epochs": 2, "members": 2}
MAKERS = {
    "Package": lambda: pf.Package(X, y),
    "Domain": lambda: pf.Domain(X, dim=2, radius=0.3),
    "hausdorff": lambda: pf.hausdorff(X[:50], X[50:]),
    "fit_spline": lambda: pf.fit_spline(X, y),
    "fit_cascade": lambda: pf.fit_cascade(X, y, **SMALL),
    "fit_domain": lambda: pf.fit_domain(X),
    "fit_embedding": lambda: pf.fit_embedding(X),
    "SplineRegressor": lambda: estimators.SplineRegressor().fit(X, y),
    "CascadeClassifier": lambda: estimators.CascadeClassifier(**SMALL).fit(X, y > 1),
    "DomainDetector": lambda: estimators.DomainDetector().fit(X),
    "ManifoldEmbedding": lambda: estimators.ManifoldEmbedding().fit(X),
}


@pytest.mark.parametrize("name", MAKERS)
def test_all_work_is_inside_the_backends_scope(name):
    backend = Scoped()
    with pf.use_backend(backend), backend:
        ask(MAKERS[name](), X[:9] + 0.01)
    assert not backend.outside
