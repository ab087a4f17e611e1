"""Domains and embeddings of format 1."""

from functools import partial

from polyframe.storage.format1.nodes import Step, operator

STEPS: dict[str, Step] = {
    "Domain": partial(operator, "domain"),
    "CalibratedDomain": partial(operator, "calibrated-domain"),
    "Embedding": partial(operator, "embedding"),
}
