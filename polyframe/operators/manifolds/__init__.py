"""Domains and charts of the manifold that a sample lies on."""
