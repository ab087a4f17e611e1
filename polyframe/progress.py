"""A progress bar for long work."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


def counting(total: int, description: str, show: bool) -> Iterable[int]:
    """Count up to `total`, with a bar that appears on a terminal only."""
    if not (show and total > 1 and _on_a_terminal()):
        return range(total)
    from rich.console import Console
    from rich.progress import track

    return track(range(total), description, console=Console(stderr=True), transient=True)


@contextmanager
def gauge(description: str, show: bool) -> Iterator[Callable[[float], None]]:
    """Like `counting`, for work that reports the share of it that is done."""
    if not (show and _on_a_terminal()):
        yield lambda _share: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bars:
        task = bars.add_task(description, total=1.0)
        yield lambda share: bars.update(task, completed=max(share, 0.0))


def _on_a_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty())
