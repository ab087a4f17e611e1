"""What `fit_spline` chose, and how well the spline predicts."""

from dataclasses import dataclass

from polyframe.backend.arrays import HostArray
from polyframe.storage import Either, Floats, Many, Number, stored

_BY_OUTPUT = Either(Number(least=0, finite=False), Floats("m", least=0, finite=False))


@stored(
    "spline-report",
    smoothing=Number(least=0),
    scale=Many(Number(above=0), axis="n"),
    noise=_BY_OUTPUT,
    loo_error=_BY_OUTPUT,
)
@dataclass(frozen=True, eq=False)
class SplineReport:
    """How a spline's fit went.

    Attributes
    ----------
    smoothing
        The smoothing at a row of weight 1, in scaled units.
    scale
        What each input is divided by.
    noise
        The standard deviation of the noise in a row of weight 1; one for each output.
    loo_error
        The root mean square error when each point is predicted without it; one for each output.
    """

    smoothing: float
    scale: tuple[float, ...]
    noise: float | HostArray
    loo_error: float | HostArray
