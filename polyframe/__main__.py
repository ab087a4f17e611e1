"""``python -m polyframe``."""

from polyframe.cli import app

app(prog_name="polyframe")
