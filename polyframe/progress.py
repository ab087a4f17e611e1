"""A progress bar for long work."""

import sys
from collections.abc import Iterable


def counting(total: int, description: str, show: bool) -> Iterable[int]:
    """Count up to `total`, with a bar that appears on a terminal only."""
    if not (show and total > 1 and sys.stderr and sys.stderr.isatty()):
        return range(total)
    from rich.console import Console
    from rich.progress import track

    return track(range(total), description, console=Console(stderr=True), transient=True)
