"""Choosing one random function for some outputs.

First the restricted likelihood is maximised, which is the most precise if the family holds the
truth. Then left-out errors have the last word: their optimum is taken if it is clearly better.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.fitting.splines import outliers
from polyframe.fitting.splines.bins import bin_labels
from polyframe.fitting.splines.conditioning import MOST_FLAT, QUIET, SHIFT_RANKS, SHIFT_REACH
from polyframe.fitting.splines.criteria import LeaveOneOut, Likelihood
from polyframe.fitting.splines.descent import Descent, Point
from polyframe.fitting.splines.family import SCALARS, Family, Member
from polyframe.fitting.splines.likelihood import Blocks, Solved
from polyframe.fitting.splines.panel import mean_squares, panel
from polyframe.fitting.splines.probes import FEW_INPUTS, Kriging, Prober
from polyframe.fitting.splines.sampling import neighbourhoods, spacing
from polyframe.fitting.splines.settings import Request
from polyframe.fitting.splines.sites import Sites
from polyframe.fitting.splines.space import Space

_ONE_BLOCK = {True: 500, False: 1000}
_BLOCK = {True: 160, False: 500}
_MOST_BLOCKS = {True: 8, False: 6}
"""By whether the inputs are few."""
_FITTED_OUTPUTS = 32
_MOST_STRETCHED = 6
_NEGLIGIBLE = 3e-4
"""If the probes err by less than this share of the values' spread, they have nothing to add."""
_AFFORDABLE = 1.5
"""The factor by which the probes' errors may grow, to limit the shift."""
_JUDGES = 20_000
_FEWEST_BINS, _BIN_LOSS = 400, 0.2


class Chooser:
    """For sites in the standardised `space`, whose values have unit spread.

    `queries` gives places that lie evenly among them.
    """

    def __init__(
        self,
        sites: Sites,
        space: Space,
        request: Request,
        queries: Callable[[], HostArray],
        seed: int,
    ) -> None:
        self._all = self._sites = sites
        self._space = space
        self._request = request
        self._queries = queries
        self._random = np.random.default_rng(seed)
        self._few = bool(space.varied.sum() <= FEW_INPUTS)
        self._largest_shift = 30.0
        self._sample(sites.X)

    @cached_property
    def likeliest(self) -> Point:
        """The optimum of the likelihood."""
        point = self._from_starts()
        if not math.isfinite(point.loss):
            return point
        for _ in range(outliers.ROUNDS):
            if not self._drop_outliers(point.member):
                break
            point = self._from_starts()
            if not math.isfinite(point.loss):
                return point
        while self._average(point.member):
            # Bins may show a signal that was lost in the noise, far from the last optimum.
            point = min(self._descend(point), self._from_starts(), key=lambda each: each.loss)
        point = self._with_turns(point)
        if len(self._chosen) > 1 and _elongation(point.member) > 3:
            self._sample(point.member.mapped(self._sites.X))
            point = self._descend(point)
        return self._with_best_tail(point)

    @property
    def wild(self) -> HostArray:
        """The numbers of the sites that have been left out."""
        gone = self._all.of_row[self._sites.of_row < 0]
        return np.unique(gone[gone >= 0])

    def deviances(self, member: Member, sites: Sites) -> HostArray:
        """The negative log likelihood of each output of the same sites, on these blocks."""
        if self._sites is not self._all:
            labels = np.empty(len(sites) + 1, np.int64)
            labels[self._all.of_row] = self._sites.of_row
            sites = sites[np.flatnonzero(labels[:-1] >= 0)].merged(labels[:-1][labels[:-1] >= 0])
        try:
            return Solved(Blocks(sites, self._chosen, member.degree), member).deviance()
        except np.linalg.LinAlgError:
            return np.full(sites.Y.shape[1], np.inf)

    def best(self) -> Member | None:
        """The choice; None if rounding defeats every trial."""
        point = self.likeliest
        if not math.isfinite(point.loss):
            return None
        if self._request.kernel and self._request.smoothing is not None:
            return point.member
        if not self._few or (len(self._chosen) == 1 and not self._sites.has_groups):
            return self._by_leave_one_out(point).member
        best, error = self._by_probes(point)
        if error < QUIET or not self._limit_shift(best):
            return best.member
        # If the limit costs much, the shift stays for now: it may suit fewer centres.
        limited, own = self._by_probes(self._with_best_tail(self._descend(best)))
        return limited.member if own < _AFFORDABLE * error else best.member

    # The search

    @property
    def _descent(self) -> Descent:
        kernel = self._request.kernel
        interpolates = kernel is None and self._request.smoothing == 0
        least = 1e-15 * min(len(self._all), 3000) * self._sites.weights.mean()
        return Descent(
            power=None if kernel is None else kernel.order / 2,
            shift=None if kernel is None else kernel.shift / self._space.size,
            noise=least if interpolates else None,
            least_noise=least,
            largest_shift=2 * self._spacing if interpolates else self._largest_shift,
            width=0.25 if self._space.is_map else 1.0 if self._few else 2.7,
        )

    def _family(self, degree: int, turns: bool) -> Family:
        space, kernel = self._space, self._request.kernel
        if kernel is not None:
            degree = 1 if kernel.degree is None else max(kernel.degree, 0)
            turned = space.turned * turns
            return Family(len(space.varied), degree, space.ties, turned, self._spacing, None)
        # Iterative solvers need more noise than a factorisation does. The change is gradual.
        count = len(self._all)
        share = 10 ** np.interp(count, [1500, 4000], [-16, -12])
        noise = share * count * self._all.weights.mean()
        turned = space.turned * turns
        return Family(len(space.varied), degree, space.ties, turned, self._spacing, noise)

    def _descend(self, point: Point, family: Family | None = None) -> Point:
        family = family or point.family
        return self._descent(Likelihood(self._blocks(family)), family, [point.within(family)])

    def _from_starts(self) -> Point:
        """Descend from a few usual functions.

        Ridges look like noise until the metric nearly suits them. So if much is left unexplained,
        try again from metrics that are stretched in each direction.
        """
        family = self._family(0, turns=False)
        scalars = [(self._spacing / 2, 1e-2), (1.0, 1e-3), (1.0, 0.3), (4 * self._spacing, 1e-5)]
        starts = [self._start(family, *pair) for pair in scalars]
        point = self._descent(Likelihood(self._blocks(family)), family, starts)
        if not math.isfinite(point.loss) or not 1 < family.scales <= _MOST_STRETCHED:
            return point
        blocks = self._blocks(family)
        if Solved(blocks, point.member).squared_errors().sum() < 0.2 * blocks.variation.sum():
            return point
        family = self._family(0, turns=self._few)
        stretches = 2.0 * np.eye(family.size)[SCALARS:]
        stretches = np.r_[
            stretches[: family.scales],
            *(np.multiply.outer([0.5, -0.5], stretches[family.scales :])),
        ]
        starts = list(self._start(family, 0.3, 1e-2) + stretches)
        other = self._descent(Likelihood(blocks), family, starts)
        return other if other.loss < point.loss - family.size else point

    def _start(self, family: Family, shift: float, noise: float) -> HostArray:
        scalars = 0.7, math.log(shift), math.log(noise * self._sites.weights.mean())
        return np.asarray(np.r_[scalars, np.zeros(family.size - SCALARS)])

    def _with_turns(self, point: Point) -> Point:
        """A rotation has many parameters, so it must earn them."""
        family = self._family(point.family.degree, turns=True)
        more = family.size - point.family.size
        if not more or len(self._sites) < (2 if self._few else 8) * family.size:
            return point
        turned = self._descend(point, family)
        return turned if turned.loss < point.loss - more - 1 else point

    def _with_rare_features(self, point: Point) -> Point:
        """The blocks may miss the one bump that needs a direction. Then all sites judge."""
        sites, family = self._sites, self._family(0, turns=False)
        rough = self._start(family, self._spacing, 1e-9)
        rivals = [
            Point(family, parameters)
            for parameters in family.noisier(rough, 3 * sites.weights.mean())
        ]
        some = self._random.permutation(len(sites))[:_JUDGES]
        (own,) = mean_squares(sites, [point.member], some, self._random)
        others = mean_squares(sites, [rival.member for rival in rivals], some, self._random)
        return rivals[int(np.argmin(others))] if min(others) < 0.97 * own else point

    def _with_best_tail(self, point: Point) -> Point:
        """An order that presses against 2 may pass it, beside a linear tail."""
        inputs = self._space.varied.sum()
        if self._request.kernel or point.member.power < 0.75 or len(self._sites) < 5 * inputs + 5:
            return point
        linear = self._descend(point, replace(point.family, degree=1))
        constant, sloped = (self._judged(LeaveOneOut, each) for each in (point, linear))
        return linear if sloped.loss < constant.loss - 1 else point

    def _judged(self, kind: type[LeaveOneOut], point: Point) -> Point:
        return self._descent.judged(kind(self._blocks(point.family)), point)

    def _by_leave_one_out(self, point: Point) -> Point:
        family = point.family
        if len(self._sites) < max(20 * family.size, 150):
            return point
        criterion = LeaveOneOut(self._blocks(family))
        other = self._descent(criterion, family, [point.parameters], tolerance=1.0)
        gain = self._descent.judged(criterion, point).loss - other.loss
        if gain < 2 * family.size:
            return point
        # A paired test, for a few sites at the edge can make up all of a gain.
        before, after = (Solved(criterion.blocks, p.member).left_out()[0] for p in (point, other))
        gains = (np.abs(before) - np.abs(after)).sum(axis=2)
        return other if gains.mean() * math.sqrt(gains.size) > 2 * gains.std() else point

    def _by_probes(self, point: Point) -> tuple[Point, float]:
        """The optimum of the probes' errors if that is clearly better, and the size of those."""
        descent = self._descent
        if _elongation(point.member) > 10:
            point = self._with_rare_features(point)
        criterion = panel(self._sites, point.member, self._queries(), self._random)
        if (error := criterion.size(point.member)) < _NEGLIGIBLE:
            return point, error
        likeliest = descent.judged(criterion, point)
        family = self._family(0, turns=True)
        start = point.within(family)
        rough = np.r_[self._start(family, self._spacing, 1e-9)[:SCALARS], start[SCALARS:]]
        weight = self._sites.weights.mean()
        starts = [start, *family.noisier(start, weight), *family.noisier(rough, weight)]
        best = descent(criterion, family, starts)
        if not self._request.kernel and best.member.power > 0.85:
            family = replace(family, degree=1)
            starts = [best.within(family), point.within(family)]
            best = min(best, descent(criterion, family, starts, 1.0), key=lambda p: p.loss)
        if best.loss < likeliest.loss - 2 * family.size:
            return best, criterion.size(best.member)
        return point, error

    def _limit_shift(self, point: Point) -> bool:
        """Lower the largest shift, if this one would stall the iterative solver.

        That takes many centres, little noise, and a shift of many spacings.
        """
        member = point.member
        inputs = min(int(self._space.varied.sum()), 3)
        if self._request.kernel or len(self._sites) <= MOST_FLAT[inputs]:
            return False
        amplitude = np.median(Solved(self._blocks(point.family), member).amplitude)
        places = member.mapped(self._sites.X)
        limit = SHIFT_REACH * spacing(places, self._chosen[0], SHIFT_RANKS[inputs])
        if member.shift < 1.3 * limit or amplitude * member.noise > QUIET**2:
            return False
        self._largest_shift = limit
        return True

    # The data

    def _sample(self, places: HostArray) -> None:
        """Draw the blocks, as neighbourhoods among these places of the sites."""
        total, few = len(places), self._few
        if total <= _ONE_BLOCK[few]:
            self._chosen = np.arange(total)[None]
        else:
            count = min(-(-total // _BLOCK[few]) + few, _MOST_BLOCKS[few])
            self._chosen = neighbourhoods(places, _BLOCK[few], count, few, self._random)
        self._spacing = spacing(places, self._chosen[0])
        self._blocks_by_degree: dict[int, Blocks] = {}

    def _blocks(self, family: Family) -> Blocks:
        if family.degree not in self._blocks_by_degree:
            outputs = self._sites.Y.shape[1]
            some = np.arange(0, outputs, -(-outputs // _FITTED_OUTPUTS))
            sites = self._sites if len(some) == outputs else self._sites.outputs(some)
            self._blocks_by_degree[family.degree] = Blocks(sites, self._chosen, family.degree)
        return self._blocks_by_degree[family.degree]

    def _drop_outliers(self, member: Member) -> bool:
        """Take the wild sites out of the blocks. Says whether there were any."""
        sites, blocks = self._sites, self._blocks(self._family(member.degree, turns=False))
        solved = Solved(blocks, member)
        errors, variances = solved.left_out()
        sizes = np.sqrt((errors**2 / variances).mean(axis=2))
        sizes /= np.quantile(sizes, 0.8, axis=1, keepdims=True) + 1e-300
        suspects = np.unique(self._chosen[sizes > 3])
        if not len(suspects):
            return False
        prober = Prober(member.mapped(sites.X), self._random)
        tried = np.unique(self._chosen)
        wild = outliers.wild_near(sites, prober, Kriging.of(member), tried)
        if (
            not len(wild)
            and self._few
            and len(self._chosen) == 1
            and 10 * len(suspects) <= len(sites)
        ):
            # Among few sites, wild ones pass for noise. So judge them by a fit without them.
            rest = Chooser(sites.without(suspects), self._space, self._request, self._queries, 0)
            member = rest._from_starts().member
            prober = Prober(member.mapped(sites.X), self._random)
            wild = outliers.wild_near(sites, prober, Kriging.of(member), tried, suspects)
        if not len(wild):
            return False
        self._sites = sites.without(wild)
        if len(self._chosen) == 1:
            self._sample(self._sites.X)
        else:
            kept = ~np.isin(self._chosen, wild)
            cut = [b[k][: kept.sum(axis=1).min()] for b, k in zip(self._chosen, kept, strict=True)]
            self._chosen = np.array(cut) - np.searchsorted(np.sort(wild), cut)
            self._blocks_by_degree = {}
        return True

    def _average(self, member: Member) -> bool:
        """Average very noisy sites in bins, where a block sees more of the signal."""
        sites = self._sites
        places, fewest = member.mapped(sites.X), max(_FEWEST_BINS, len(sites) // 200)
        labels = bin_labels(
            places, sites.weights, member.radial, member.smoothing, fewest, _BIN_LOSS
        )
        if labels is None:
            return False
        bins = outliers.screened_bins(sites, labels, places, Kriging.of(member), self._random)
        if bins.hide_peak:
            return False
        self._sites = bins.sites
        self._sample(member.mapped(self._sites.X))
        return True


def _elongation(member: Member) -> float:
    sizes = member.root if member.root.ndim == 1 else np.linalg.eigvalsh(member.root)
    return float(sizes.max() / sizes.min())
