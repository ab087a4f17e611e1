"""Packages stacked in depth."""
