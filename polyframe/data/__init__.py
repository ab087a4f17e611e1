"""Reading data as people hold it, once, at the public edge."""

from polyframe.data.columns import Column
from polyframe.data.dataset import Dataset, read_dataset
from polyframe.data.schema import Schema
from polyframe.data.spread import is_constant, spreads

__all__ = ["Column", "Dataset", "Schema", "is_constant", "read_dataset", "spreads"]
