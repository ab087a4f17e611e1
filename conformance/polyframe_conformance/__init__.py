"""Checks that a backend computes what polyframe's formulas say.

Run them with ``polyframe check BACKEND``, with `check`, or with
``POLYFRAME_BACKEND=name pytest --pyargs polyframe_conformance``.
"""

from polyframe_conformance.suite import ConformanceError, Outcome, check, run

__all__ = ["ConformanceError", "Outcome", "check", "run"]
