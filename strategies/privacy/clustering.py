"""Private clustering: one noisy map for all sites, by power iteration, and k-means under it.

It is FMTC's model. Its ADMM would need every site's own map in every round, which noise ruins.
"""

from dataclasses import replace

import numpy as np

from base.arrays import Array, unit_rows
from base.errors import FedkinError
from data.schema.columns import Text
from data.schema.tensors import Image, Vector
from models.clustering.feature_maps import Identity
from models.clustering.model import ClusterMap
from strategies.engine import Fit, Job, Plan, common
from strategies.privacy import site
from strategies.privacy.releases import PrivateMethod, positive, released

#: Shares of the budget: for each mean row, and for each of k-means' two steps. The rest is the
#: map's, in so many rounds. Tuned.
_MEAN, _MEANS, _ROUNDS = 0.07, 0.03, 4
#: K-means starts from so many random directions for each cluster. Rule of thumb.
_SPARE = 6
#: A word's sum over rows of length 1 is about this share of the rows that hold it.
_TYPICAL_WEIGHT = 0.1


class PrivateClustering(PrivateMethod):
    name, tasks = "fmtc", ("clustering",)

    def check(self) -> None:
        clusters = self.job.settings.fmtc.clusters
        if clusters == "auto" or clusters > self.job.schema.width:
            raise FedkinError(
                "A private run needs the number of clusters, and at least as many inputs. "
                "Set fmtc.clusters."
            )

    def release(self) -> Plan[tuple[Job, Fit]]:
        job, left = self.job, 1 - _MEAN - 2 * _MEANS
        if isinstance(text := job.schema.features[0], Text):
            (mean, noise), left = (yield from _mean_row(job)), left - _MEAN
            idf = np.log1p(_TYPICAL_WEIGHT / positive(mean, noise))
            text = text.model_copy(update={"idf": tuple(idf.tolist())})
            job = replace(job, schema=job.schema.model_copy(update={"features": (text,)}))
        k, inputs, rng = int(job.settings.fmtc.clusters), job.schema.width, job.rng("private map")
        found = {"centre": (yield from _mean_row(job))[0], "map": rng.normal(size=(inputs, k))}
        for _ in range(rounds := job.settings.rounds_or(_ROUNDS)):
            sums, _ = yield from released(job, site.turn_map, left / rounds, inputs * k, **found)
            found["map"] = np.linalg.qr(sums.sum(axis=0).reshape(inputs, k))[0]
        found["centroids"] = np.asarray(unit_rows(rng.normal(size=(_SPARE * k, k))))
        for _ in range(2):
            size = found["centroids"].size
            sums, _ = yield from released(job, site.cluster_sums, _MEANS, size, **found)
            found["centroids"] = _merged(sums.sum(axis=0).reshape(-1, k), k)
        model = ClusterMap(inputs=inputs, clusters=k, lift=Identity(width=inputs))
        weights = common(job, model.pack(found))
        return job, Fit(model, weights, rounds, converged=True, details={"clusters": k})


def _mean_row(job: Job) -> Plan[tuple[Array, float]]:
    """Return the mean of the encoded rows, and the standard deviation of its noise."""
    squares = sum(x.width if isinstance(x, Image | Vector) else 1 for x in job.schema.features)
    factors = np.append(0.28, np.full(job.schema.width, 0.96 / squares**0.5))  # of length 1
    sums, noise = yield from released(job, site.mean_row, _MEAN, len(factors), factors=factors)
    total, noises = sums.sum(axis=0) / factors, noise * len(sums) ** 0.5 / factors
    people = positive(total[0], noises[0])
    return total[1:] / people, float(noises[1] / people)


def _merged(sums: Array, clusters: int) -> Array:
    from sklearn.cluster import KMeans

    search = KMeans(clusters, n_init=10, random_state=0)
    search.fit(unit_rows(sums), sample_weight=np.square(sums).sum(axis=1))
    return np.asarray(unit_rows(search.cluster_centers_))
