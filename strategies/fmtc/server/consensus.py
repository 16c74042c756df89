"""The rounds of ADMM: the sites update F and W, the server Z and U."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from base.arrays import Array
from models.clustering.feature_maps import Hidden
from strategies.engine import Job, Phase, Replies, Request, State
from strategies.fmtc.maths.tensor import align, shrink_rows, tsvt, unfolded_svt
from strategies.fmtc.server.survey import Groups
from strategies.fmtc.site.training import compare_maps, update_map
from strategies.fmtc.space import Space

#: Labels settle in about five rounds, long before the residuals are small.
ROUNDS = 10
_TOLERANCE = 1e-3  # of the relative residuals; rule of thumb
_MATRIX_PENALTIES = {"matrix": unfolded_svt, "mtsc": shrink_rows}


class Consensus(Phase):
    """The rounds of ADMM, with a tensor for each group of sites.

    A site that is alone has no penalty. Every mean over sites weighs them by their rows. So does
    the tensor: on a scale that suits the sites with most of the rows, a smaller site's map is
    small.
    """

    def __init__(
        self,
        job: Job,
        rounds: int,
        space: Space,
        groups: Groups,
        spectra: Array,
        rows: Array,
        rough: bool,
    ) -> None:
        """Set up the rounds for as many clusters as `spectra` has columns.

        `spectra` has each site's top eigenvalues of X X'. A `rough` fit only judges k, and so
        spares large sites the last digits of eigenvectors.
        """
        super().__init__(job, rounds)
        self._fmtc = job.settings.fmtc
        self._space = space
        self._rough = rough
        self._weights = rows / rows.max()
        self._groups = groups.members
        # With no more rows than clusters, any F is as good as another, and would keep turning.
        self._able = np.flatnonzero(rows > spectra.shape[1])
        able = [np.intersect1d(group, self._able) for group in groups.members]
        self._coupled = [group for group in able if len(group) > 1 and self._fmtc.beta]
        self._clusters = spectra.shape[1]
        # So scaled, X has the same size on all data, and so the same alpha and beta suit it.
        energies = np.array([self._mean(spectra, group).mean() or 1.0 for group in groups.members])
        self._scales = np.sqrt(energies)[groups.numbers]
        self._trained = dict(space.parameters) if isinstance(space.feature_map, Hidden) else {}
        self._keeping: Array = np.empty(0, dtype=int)
        self._first: State | None = None

    @property
    def couples(self) -> bool:
        """Whether any sites share a tensor."""
        return bool(self._coupled)

    def comparison(self, state: State) -> Request:
        """Ask each site to compare its own map with the mean of the rest of its group.

        `state` is that after round 1, when no other map has seen the site's rows.
        """
        others = np.zeros_like(state["maps"])
        for group in self._coupled:
            maps = state["maps"][group] if self._fmtc.align else align(state["maps"][group])
            maps *= self._weights[group, None, None]
            rest = self._weights[group].sum() - self._weights[group, None, None]
            others[group] = (maps.sum(axis=0) - maps) / rest
        request = Request(compare_maps, each={"others": others, "scale": self._scales})
        return self.space(state).attach(request)

    def after(self, state: State, keeping: Array) -> Self:
        """Return the rounds that follow `state`.

        The sites `keeping` their own maps go on as with beta = 0. Those maps stay in the tensor,
        for the others to learn from.
        """
        later = copy(self)
        later._keeping = keeping
        later._coupled = [group for group in self._coupled if np.setdiff1d(group, keeping).size]
        consensus, dual = state["consensus"].copy(), state["dual"].copy()
        consensus[keeping], dual[keeping] = state["maps"][keeping], 0
        arrays = state.arrays | {"consensus": consensus, "dual": dual}
        later._first = replace(state, arrays=arrays)
        return later

    def begin(self) -> State:
        if self._first:
            return self._first
        sites = len(self.job.sites)
        tensor = np.zeros((sites, self._space.feature_map.width, self._clusters))
        arrays = dict.fromkeys(("maps", "consensus", "dual"), tensor)
        scores = dict.fromkeys(("objective", "misfit"), np.zeros(sites))
        return State({**arrays, **scores, **self._trained})

    def request(self, state: State) -> Request:
        each = {"scale": self._scales}
        if np.ptp(self._weights):  # its bytes also tell this fit from 0.1.0's, which had no weights
            each["weight"] = self._weights
        if state.round:
            # F starts from X Z; from X V, all that sharing gains would be lost. A trace of the
            # site's own map fills the directions that Z has shrunk away.
            each["start"] = state["consensus"] + 1e-3 * state["maps"]
            each["target"] = state["consensus"] - state["dual"]
        # The layer waits for aligned maps, and rests in the last round so that the maps fit it.
        trained = self._trained if 0 < state.round < self.rounds - 1 else {}
        options = {"clusters": self._clusters, "train_layer": bool(trained), "rough": self._rough}
        request = Request(
            update_map, {}, each, options, attendance="sample" if state.round else "quorum"
        )
        return self.space(state).attach(request)

    def update(self, state: State, replies: Replies) -> State:
        maps = replies.over("map", state["maps"])
        # Sites that have no map of their own yet, or never will, take their group's mean.
        leaders = self._able if state.round else np.intersect1d(self._able, replies.index)
        for group in self._groups:
            if len(leading := np.intersect1d(group, leaders)):
                if self._fmtc.align and not state.round:
                    maps[leading] = align(maps[leading])
                if self._fmtc.beta or self._fmtc.ids == "common":
                    maps[np.setdiff1d(group, leaders)] = self._mean(maps, leading)
        # For a site that sat this round out, its last step is an earlier one.
        previous = state.arrays.get("previous", state["maps"]).copy()
        previous[replies.index] = state["maps"][replies.index]
        consensus, dual, penalty = self._couple(maps, state["dual"])
        weights = self._weights[replies.index]
        arrays = (
            state.arrays
            | {"maps": maps, "previous": previous, "consensus": consensus, "dual": dual}
            | {name: replies.over(name, state[name]) for name in ("objective", "misfit")}
            | {name: total / weights.sum() for name, total in replies.sums.items()}
        )
        size = np.linalg.norm(maps) or 1.0
        metrics = {
            "objective": float(arrays["objective"].sum()) + penalty,
            "primal": float(np.linalg.norm(maps - consensus) / size),
            "dual": float(np.linalg.norm(consensus - state["consensus"]) / size),
            "misfit": float(np.average(replies.own["misfit"], weights=weights)),
        }
        settled = max(metrics["primal"], metrics["dual"]) < _TOLERANCE
        return State(arrays, metrics=metrics, converged=settled and len(replies.index) == len(maps))

    def ended(self, state: State) -> bool:
        # Z may be zero in the first rounds of a sound run, until U has grown.
        return super().ended(state) or (state.round >= ROUNDS and self.collapsed(state))

    def collapsed(self, state: State) -> bool:
        """Say whether the penalty has shrunk some group's tensor to zero."""
        drawn = (np.setdiff1d(group, self._keeping) for group in self._coupled)
        return any(not state["consensus"][sites].any() for sites in drawn)

    def space(self, state: State) -> Space:
        """Return the space, with the layer as it is now."""
        layer = {name: state[name] for name in self._trained}
        return replace(self._space, parameters={**self._space.parameters, **layer})

    def _mean(self, values: Array, sites: Array | list[int]) -> Array:
        """Return the mean of these sites' values, weighted by their rows."""
        return np.tensordot(self._weights[sites] / self._weights[sites].sum(), values[sites], 1)

    def _couple(self, maps: Array, dual: Array) -> tuple[Array, Array, float]:
        """Return the next Z and U, and the penalty on Z."""
        fmtc, consensus, penalty = self._fmtc, maps + dual, 0.0
        averaging, axis = fmtc.consensus == "average", 0 if fmtc.axis == "site" else 2
        proximal = _MATRIX_PENALTIES.get(fmtc.consensus, partial(tsvt, axis=axis))
        for group in self._coupled:
            if averaging:
                consensus[group] = self._mean(maps, group)
            else:
                consensus[group], norm = proximal(consensus[group], fmtc.beta / fmtc.rho, fmtc.p)
                penalty += fmtc.beta * norm
        consensus[self._keeping] = maps[self._keeping]
        return consensus, dual if averaging else dual + maps - consensus, penalty
