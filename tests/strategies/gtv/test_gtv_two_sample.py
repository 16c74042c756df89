"""The aggregated MMD test, and the graph that it gives."""

import numpy as np
import pytest

from benchmarks.gtv.two_sample import drawn, rejected, rejected_pooled
from strategies.gtv.maths import distributions, two_sample

from support import as_file, regressions


def share_rejected(sites):
    """Test every pair of sites, given their rows and people."""
    rng = np.random.default_rng(0)
    frequencies = distributions.frequencies(rng, sites[0][0].shape[1])
    means = np.array([distributions.kernel_mean(rows, frequencies) for rows, _ in sites])
    nulls = np.array([two_sample.null(*site, frequencies, rng) for site in sites])
    pairs = np.column_stack(np.triu_indices(len(sites), 1))
    return two_sample.rejects(means, nulls, pairs).mean()


@pytest.mark.parametrize("kind", ["same", "same, binary", "same, 4 rows a person"])
def test_it_holds_its_level(kind):
    rng = np.random.default_rng(1)
    sites = [drawn(rng, kind, people, False) for people in [10, 25, 40, 120] * 30]
    assert 0.01 < share_rejected(sites) < 0.06


def test_a_persons_rows_must_not_count_as_independent():
    rng = np.random.default_rng(1)
    sites = [(drawn(rng, "4 rows a person", 10, False)[0], np.arange(40)) for _ in range(10)]
    assert share_rejected(sites) > 0.5


def test_it_has_most_of_the_power_of_the_test_on_pooled_rows():
    case = "shifted", (30, 30), 60, 0
    assert rejected(*case) > 0.7 * rejected_pooled(*case) > 0.5


def test_tiny_sites_are_never_told_apart_and_constant_ones_only_if_they_differ():
    def sites(*values, rows):
        return [(np.full((rows + at, 2), x), np.arange(rows + at)) for at, x in enumerate(values)]

    assert share_rejected(sites(0.0, 9.0, rows=0)) == share_rejected(sites(0.0, 9.0, rows=5)) == 0
    assert share_rejected(sites(0.3, 0.3, rows=7)) == 0
    assert share_rejected(sites(0.3, 0.4, rows=7)) == 1


def test_the_graph_falls_into_the_planted_clusters_where_distances_alone_join_them(run):
    frame = regressions(np.repeat(2 * np.eye(3, 4), 4, axis=0), rows=150, noise=0.3)
    settings = as_file(frame) | {"strategy": "gtv", "gtv.neighbours": 11}
    assert run(settings, gtv={"graph": "mmd", "alpha": 0.1}).result["details"]["components"] == 1
    saved = run(settings, {"gtv.graph": "mmd-test"})
    assert saved.result["details"]["parts"] == np.reshape(saved.sites, (3, 4)).tolist()
    assert list(saved.groups.values()) == np.repeat(range(3), 4).tolist()


def test_sites_that_all_differ_get_no_edge(run):
    frame = regressions(5 * np.eye(3, 4), rows=200, noise=0.1)
    result = run(as_file(frame), {"gtv.graph": "mmd-test"}, strategy="gtv").result
    assert (result["details"]["edges"], result["details"]["alpha"]) == ([], 0)
    assert "gives no neighbour" in result["warnings"][0]
