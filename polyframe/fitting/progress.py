"""A progress bar for long fits."""

from collections.abc import Iterable


def counting(total: int, description: str, show: bool) -> Iterable[int]:
    """Count up to `total`, with a bar that appears on a terminal only."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    hidden = not (show and console.is_terminal)
    return track(range(total), description, console=console, transient=True, disable=hidden)
