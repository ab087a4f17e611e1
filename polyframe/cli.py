"""The command line."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from polyframe.backend import choice
from polyframe.errors import PolyframeError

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
        if status.remark:
            print(f"{'':8} {status.remark}")


@app.command()
def check(
    backend: Annotated[
        str | None, typer.Argument(help=f"{_BACKEND} By default, all that are available.")
    ] = None,
    areas: Annotated[
        list[str] | None,
        typer.Option("--area", help="Run only this area, such as 'kernel sums'. May be repeated."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option("--json", help="Also write every outcome to this file.")
    ] = None,
) -> None:
    """Check backends against high-precision reference results; exit with 1 if any check fails."""
    from polyframe_conformance import run

    names = [backend] if backend else [d for status in choice.backends() for d in status.devices]
    with _brief_errors():
        results = {name: run(name, areas=areas or ()) for name in names}
    table = Table("area", "dtype", "tolerance", *names, title="worst error, and checks passed")
    outcomes = [(name, outcome) for name, found in results.items() for outcome in found]
    for key in sorted({(o.area, o.dtype, o.tolerance) for _, o in outcomes}):
        groups = ([o for o in found if (o.area, o.dtype) == key[:2]] for found in results.values())
        cells = (
            f"{max(o.error for o in own):.1e} {sum(not o.failure for o in own)}/{len(own)}"
            if own
            else "not offered"
            for own in groups
        )
        table.add_row(*key[:2], f"{key[2]:.0e}", *cells)
    console.print(table)
    failures = [f"{name}: {outcome}" for name, outcome in outcomes if outcome.failure]
    print(*failures, f"{len(outcomes) - len(failures)} passed, {len(failures)} failed", sep="\n")
    if report:
        # JSON has no NaN or infinity.
        rows = [
            {"backend": name, **vars(o), "error": o.error if math.isfinite(o.error) else None}
            for name, o in outcomes
        ]
        with _brief_errors():
            report.write_text(json.dumps(rows, indent=1), "utf-8")
    raise typer.Exit(bool(failures))


@contextmanager
def _brief_errors() -> Iterator[None]:
    try:
        yield
    except (PolyframeError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
