"""Immutable operators that do exactly what their formulas say."""
