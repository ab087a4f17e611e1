"""Reading data as people hold it, once, at the public edge."""

from polyframe.data.schema import Schema

__all__ = ["Schema"]
