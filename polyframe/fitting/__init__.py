"""Choosing operators from data. Every heuristic lives here."""
