"""Every operation through every interface, in many shapes, beside its peer and its floor."""

from benchmarks.sweep.kriging import (
    around_models,
    gradients,
    large_splines,
    real_orders,
    uncertainty,
)
from benchmarks.sweep.models import cascades, cold_start, files, splines
from benchmarks.sweep.neighbours import domains, embeddings, tsne
from benchmarks.sweep.packages import modules, orders_and_stacks, shapes, types
from benchmarks.sweep.scoring import summary

HEADER = ["operation", "case", "ours", "peer", "ratio", "floor / ours", "verdict"]
GROUPS = [
    *(shapes, types, orders_and_stacks, real_orders, gradients, modules),
    *(splines, large_splines, uncertainty, cascades, around_models),
    *(domains, embeddings, tsne, files, cold_start, summary),
]
