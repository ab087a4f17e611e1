"""The command line."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from polyframe.errors import PolyframeError
from polyframe.seam import choice

app = typer.Typer(
    help="Splines, cascades and data domains.", add_completion=False, no_args_is_help=True
)
console = Console(markup=False, highlight=False)

_BACKEND = "A name such as numpy, torch:cuda or cupy."


@app.command()
def demo(
    backend: Annotated[str | None, typer.Option(help=_BACKEND)] = None,
    picture: Annotated[Path, typer.Option(help="Where to save the picture.")] = Path(
        "polyframe-demo.png"
    ),
) -> None:
    """Fit a terrain surface, train a cascade and test a domain, on data that needs no download."""
    from polyframe.demo import run

    with _brief_errors(), choice.use_backend(choice.choose(backend)) as chosen:
        print(f"Backend: {chosen}")
        run(picture)


@app.command()
def backends() -> None:
    """List the installed backends, with their devices or why they are unavailable."""
    for status in choice.backends():
        print(f"{status.name:8} {status.problem or ', '.join(status.devices)}")


@app.command()
def check(
    backend: Annotated[
        str | None, typer.Argument(help=f"{_BACKEND} By default, all that are available.")
    ] = None,
) -> None:
    """Check backends against high-precision reference results; exit with 1 if any check fails."""
    from polyframe_conformance import run

    names = [backend] if backend else [d for status in choice.backends() for d in status.devices]
    passed, failures = 0, []
    for name in names:
        with _brief_errors():
            outcomes = sorted(run(name), key=lambda o: (o.area, o.dtype))
        table = Table("area", "dtype", "passed", "worst error", "tolerance", title=name)
        for key, group in groupby(outcomes, lambda o: (o.area, o.dtype)):
            found = list(group)
            worst, good = max(found, key=lambda o: o.error), sum(not o.failure for o in found)
            table.add_row(
                *key, f"{good}/{len(found)}", f"{worst.error:.1e}", f"{worst.tolerance:.0e}"
            )
            passed += good
        console.print(table)
        failures += [f"{name}: {outcome}" for outcome in outcomes if outcome.failure]
    print(*failures, f"{passed} passed, {len(failures)} failed", sep="\n")
    raise typer.Exit(bool(failures))


@contextmanager
def _brief_errors() -> Iterator[None]:
    try:
        yield
    except (PolyframeError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
