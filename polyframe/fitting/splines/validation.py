"""Leaving sites out: for outliers, for the report, and for the calibration of `std`."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.choice import host
from polyframe.fitting.splines import outliers
from polyframe.fitting.splines.calibration import (
    NEIGHBOURS,
    Calibration,
    Evidence,
    calibrate,
    log_local,
    optimism,
    tapered,
)
from polyframe.fitting.splines.even import even_places
from polyframe.fitting.splines.holdout import held_out
from polyframe.fitting.splines.probes import FEW_INPUTS, Kriging, Left, Prober, Probes
from polyframe.fitting.splines.rows import Rows
from polyframe.fitting.splines.settings import Settings
from polyframe.fitting.splines.sites import Sites
from polyframe.operators.splines.package import Package

_EXACT = 1500
"""Up to so many sites, the package's own leave-one-out errors are cheap."""
_FEWEST = 24
"""Fewer sites cannot show how errors vary."""
_SINGLE_PROBES, _GAP_PROBES = 4000, 1000
_HELD_SITES = 400
_PROBED_OUTPUTS = 32
_BATCH = 2**12
_MOST_REPEATED = 2**16
"""Among more sites, the search for outliers is made once."""


@dataclass(frozen=True, eq=False)
class Findings:
    """The ``(m,)`` noise and left-out error, and the rows' ``(N, m)`` standardised errors.

    `gap_error` is that of probes evenly among the data, if any measured it for all outputs.
    """

    noise: HostArray
    loo_error: HostArray
    residuals: HostArray
    gap_error: HostArray | None = None


class Validator:
    """Some sites under their settings."""

    def __init__(self, sites: Sites, settings: Settings, random: np.random.Generator) -> None:
        self.sites = sites
        self.settings = settings
        self.places = settings.metric(sites.X)
        self.diameter = float(np.linalg.norm(np.ptp(self.places, axis=0))) or 1.0
        self._random = random
        self._even_error: HostArray | None = None

    @cached_property
    def prober(self) -> Prober:
        """That of the places."""
        return Prober(self.places, self._random)

    @property
    def kriging(self) -> Kriging:
        """The random function of the settings."""
        return Kriging(self.settings.radial, self.settings.smoothing, self.diameter)

    @cached_property
    def local_errors(self) -> tuple[HostArray, HostArray]:
        """Each site's ``(k, m)`` error from its neighbours, and the function's variance."""
        batches = np.array_split(np.arange(len(self.sites)), 1 + len(self.sites) // _BATCH)
        prober = self.prober
        found = host().map(lambda batch: self._errors(prober.single(batch)), batches)
        errors, variances = map(np.concatenate, zip(*found, strict=True))
        return errors, variances

    def with_settings(self, settings: Settings) -> "Validator":
        """The same sites under settings that have the same metric."""
        if settings is self.settings:
            return self
        other = copy.copy(self)
        other.settings = settings
        vars(other).pop("local_errors", None)
        return other

    def without_outliers(self, rounds: int = outliers.ROUNDS) -> "Validator":
        """The same, less the isolated wild sites."""
        if len(self.sites) < 3:
            return self
        errors, variances = self.local_errors
        sizes = outliers.misfits(self.sites, errors, variances + self._noise)
        everyone = np.arange(len(self.sites))
        wild = outliers.isolated(self.sites, self.prober, self.kriging, everyone, sizes)
        if not len(wild):
            return self
        rest = Validator(self.sites.without(wild), self.settings, self._random)
        # Only the sites around those that are gone have other errors now.
        errors, variances = (np.delete(array, wild, axis=0) for array in (errors, variances))
        changed = np.unique(rest.prober.nearest(self.places[wild], 2 * NEIGHBOURS))
        errors[changed], variances[changed] = rest._errors(rest.prober.single(changed))
        rest.local_errors = errors, variances
        again = rounds > 1 and len(errors) < _MOST_REPEATED
        return rest.without_outliers(rounds - 1) if again else rest

    def validate(
        self, package: Package, rows: Rows, unbinned: Sites | None
    ) -> tuple[Calibration, Findings]:
        """Calibrate the package of these sites, which may be bins of some `unbinned` ones."""
        sites = self.sites
        errors, variances, excess = self._left_out(package)
        known = np.isfinite(variances)
        if not known.any():
            unknown = np.full(sites.Y.shape[1], np.nan)
            residuals = np.full((len(rows), len(unknown)), np.nan)
            return Calibration.plain(unknown, unknown), Findings(unknown, unknown, residuals)

        totals = variances + self._noise
        amplitude = np.mean(errors[known] ** 2 / totals[known, None], axis=0)
        noise = self._noise_variance(package, errors, totals / excess, unbinned)
        calibration = Calibration.plain(amplitude, noise)
        grouped = self._grouped()
        if known.sum() >= _FEWEST and np.any(
            (errors.std(axis=0) > 1e-11 * sites.Y.std(axis=0))[self._probed]
        ):
            calibration = self._calibrated(calibration, errors, variances, rows, grouped)
        amplitudes = calibration.amplitude * optimism(*self.places.shape)
        calibration = replace(calibration, amplitude=amplitudes)

        if grouped is not None:
            _, errors, variances = grouped
        growth = np.exp(calibration.growth(np, variances[:, None]))
        function = amplitude * growth * variances[:, None]
        loo_error, residuals = self._by_row(package, rows, errors, function, noise, unbinned)
        gap_error = self._even_error if unbinned is None else None
        return calibration, Findings(np.sqrt(noise), loo_error, residuals, gap_error)

    @property
    def _noise(self) -> HostArray:
        """``(k,)``, at unit amplitude."""
        return self.settings.smoothing / self.sites.weights

    @cached_property
    def _probed(self) -> HostArray:
        """The outputs on which the factors of the calibration are measured."""
        (varied,) = np.nonzero(np.ptp(self.sites.Y, axis=0))
        return varied[:: 1 + len(varied) // _PROBED_OUTPUTS]

    def _errors(self, probes: Probes) -> tuple[HostArray, HostArray]:
        return self.kriging.errors(probes, self.places, self.sites.Y, self.sites.weights)

    def _left_out(self, package: Package) -> tuple[HostArray, HostArray, float]:
        """Leave-one-out errors, the function's variances, and the factor by which those overstate.

        A variance is infinite if there is no telling.
        """
        if len(self.sites) > _EXACT and self.places.shape[1] <= FEW_INPUTS:
            return *self.local_errors, 1.0
        errors, totals = map(package.backend.to_numpy, package.left_out())
        excess = 1.0
        if package.method == "iterative":
            # Its variances come from neighbours, so they and the errors are too large alike. The
            # likeliest amplitude needs only the coefficients, and shows by how much.
            coefficients = errors / totals
            energy = np.sum(coefficients * (self.sites.Y - self._mean), axis=0)
            excess = max(
                float(np.median(np.sum(coefficients * errors, axis=0) / (energy + 1e-300))), 1
            )
        variances = np.maximum(totals[:, 0] - self._noise, 1e-9 * self._noise + 1e-300)
        return errors / excess, variances, excess

    def _grouped(self) -> Left | None:
        """Each site's probe, error and variance without its group."""
        if not self.sites.has_groups:
            return None
        probes = self.prober.grouped(np.arange(len(self.sites)), self.sites.groups)
        return Left(probes, *self._errors(probes))

    def _noise_variance(
        self, package: Package, errors: HostArray, totals: HostArray, unbinned: Sites | None
    ) -> HostArray:
        """From the residuals of the sites, and the scatter of the readings within them."""
        sites = self.sites
        # The residual is this share of the error, and so is the freedom that the noise keeps.
        shares = self._noise / totals
        squares = (sites.weights * shares**2) @ errors**2 + sites.scatter.sum(axis=0)
        freedom = shares.sum() + sites.replicates.sum()
        if unbinned is not None:
            bins = np.empty(len(unbinned) + 1, np.int64)
            bins[unbinned.of_row] = sites.of_row
            within = self._within(package, unbinned.X, unbinned.Y, bins[:-1])
            squares += unbinned.weights @ within**2
            freedom += len(unbinned) - len(sites)
        return np.asarray(squares / (freedom or 1) * np.mean(1 / sites.copies))

    def _within(self, package: Package, X: HostArray, Y: HostArray, own: HostArray) -> HostArray:
        """How far values lie from those of their `own` sites, beyond what the spline explains."""
        change = package(self.settings.metric(X)) - package(self.places)[own]
        return np.asarray(Y - self.sites.Y[own] - change)

    def _by_row(
        self,
        package: Package,
        rows: Rows,
        errors: HostArray,
        function: HostArray,
        noise: HostArray,
        unbinned: Sites | None,
    ) -> tuple[HostArray, HostArray]:
        """The rows' mean left-out error, and each one's over its standard deviation."""
        own, Y = self.sites.of_row, rows.Y[:, self.settings.outputs]
        if unbinned is None:
            errors = errors[own] + Y - self.sites.Y[own]
        else:
            errors = errors[own] + self._within(package, rows.features, Y, own)
        function = function[own]
        if (wild := own < 0).any():
            places = self.settings.metric(rows.features[wild])
            nearest = self.prober.nearest(places, 1)[:, 0]
            errors[wild] = self._within(package, rows.features[wild], Y[wild], nearest)
            errors[wild] += self.sites.Y[nearest] - package(self.places[nearest]) - self._mean
            function[wild] = np.median(function, axis=0)
        known = np.isfinite(function[:, 0])
        counted = rows.weights * (known & ~wild)
        residuals = errors / np.sqrt(function + noise / rows.weights[:, None] + 1e-300)
        residuals[~known] = np.nan
        return np.sqrt(counted @ errors**2 / counted.sum()), residuals

    @property
    def _mean(self) -> HostArray:
        return np.average(self.sites.Y, axis=0, weights=self.sites.weights)

    def _calibrated(
        self,
        plain: Calibration,
        errors: HostArray,
        variances: HostArray,
        rows: Rows,
        grouped: Left | None,
    ) -> Calibration:
        """Add the factors for gaps and for local roughness."""
        prober, places, random = self.prober, self.places, self._random
        amplitude = plain.amplitude[0, self._probed]
        known = np.isfinite(variances)

        errors = errors[:, self._probed]

        def squares(errors: HostArray) -> HostArray:
            return np.asarray(np.mean(errors**2 / (amplitude + 1e-300), axis=1))

        misfits = np.sqrt(squares(errors) / (variances + self._noise))
        # Errors that rounding could have made say nothing about roughness.
        telling = np.median(errors.std(axis=0) / self.sites.Y[:, self._probed].std(axis=0)) > 1e-6
        misfits = np.where(known & telling, misfits / misfits[known].mean(), 1)

        def evidence(probes: Probes, errors: HostArray, variances: HostArray) -> Evidence:
            squared = np.where(probes.hidden, 0, probes.distances(places) ** 2)
            shares = tapered(np, squared) * ~probes.hidden
            local = log_local(np, misfits[probes.neighbours], shares)[:, 0]
            return Evidence(squares(errors), variances, self._noise[probes.sites], local)

        some = random.permutation(np.flatnonzero(known))[:_SINGLE_PROBES]
        single = evidence(prober.single(some, NEIGHBOURS + 1), errors[some], variances[some])

        found = [evidence(*left) for left in self._in_gaps(rows) if len(left.probes)]
        if grouped is not None:
            some = random.permutation(len(grouped.probes))[: 2 * _GAP_PROBES]
            found.append(evidence(*self._as_queries(grouped.probes[some])))
        return calibrate(plain, misfits, single, found)

    def _as_queries(self, probes: Probes) -> Left:
        found = self.kriging.errors(
            probes, self.places, self.sites.Y[:, self._probed], self.sites.weights
        )
        return Left(self.prober.closest(probes, NEIGHBOURS), *found)

    def _in_gaps(self, rows: Rows) -> list[Left]:
        """Errors in gaps of all sizes: from neighbours if those tell all, and else exact ones."""
        prober, places, random, radial = (
            self.prober,
            self.places,
            self._random,
            self.settings.radial,
        )
        if len(places) > _HELD_SITES and places.shape[1] <= FEW_INPUTS:
            spacing = prober.spacing(random.integers(len(places), size=200), NEIGHBOURS)
            if radial.shift < 2 * spacing:
                queries = even_places(rows.encoder, self.sites.X, _GAP_PROBES, random)
                even = prober.even_gaps(self.settings.metric(queries))
                both = even, prober.round_gaps(_GAP_PROBES, self.diameter / 5)
                found = [prober.in_gaps(gaps, gaps.away, places) for gaps in both]
                # Among lines, the few lines that probes leave out understate the error at a new
                # one. This margin was measured by cross-validation on whole lines and holes.
                margin = np.sqrt(1 + 2 * even.thin.mean() ** 3)
                lefts = [self._as_queries(probes) for probes in found if len(probes)]
                if len(found[0]) > _GAP_PROBES / 2 and len(self._probed) == self.sites.Y.shape[1]:
                    self._even_error = np.sqrt(np.mean(lefts[0].errors ** 2, axis=0))
                return [left._replace(errors=margin * left.errors) for left in lefts]
        some = random.permutation(len(places))[:_HELD_SITES]
        sample = replace(self.sites[some].outputs(self._probed), X=places[some])
        if (left := held_out(sample, radial, self.settings.smoothing, random)) is None:
            return []
        probes = Probes(some[left.probes.sites], some[left.probes.neighbours], left.probes.hidden)
        return [left._replace(probes=probes)]
