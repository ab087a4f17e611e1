"""The plugin API: the operations a plugin may override, and every name that an override needs."""

from polyframe.backend.base import Backend
from polyframe.backend.radial import Radial
from polyframe.backend.replay import Replay
from polyframe.backend.sums import Expansion

__all__ = ["Backend", "Expansion", "Radial", "Replay"]
