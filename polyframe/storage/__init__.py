"""Saved operators: their tags and schemas, the file, and migrations from older formats."""
