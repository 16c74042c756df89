"""What keeps large runs affordable. Times and memory are for the benchmarks."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, ward
from sklearn.metrics import adjusted_rand_score

import fedkin
from client_app.hosting import Host
from client_app.owner import Owner
from data.schema.encoding import Schema
from data.sources.discovery import passed_over
from data.sources.opening import count_sites, open_source
from data.sources.shipping import as_shipped, ship
from fedkin.programs import free_port
from fedkin.runtimes import cluster
from fedkin.runtimes.simulation import divide
from strategies.engine import Job
from strategies.ifca.maths import trees
from strategies.settings import Settings

from support import as_file, as_folder, command, regressions

TABLE = "x,y\n1,2\n3,5\n"
LEAF = json.dumps({"user_data": {"ann": {"x": [[1, 2], [3, 4]], "y": [0, 1]}}})


@pytest.mark.parametrize(
    ("machines", "most", "size"),
    [
        ([2], 32, (2, 1)),
        ([48], 32, (24, 2)),
        ([37], 32, (18, 2)),
        ([16], 2, (2, 8)),
        ([16], 5, (5, 3)),
        ([0, 8, 8], 32, (16, 1)),
        ([0, 8, 4], 1, (1, 8)),
    ],
)
def test_nodes_share_the_cores(machines, most, size):
    assert divide(machines, most) == size


@given(st.lists(st.integers(0, 128), min_size=1, max_size=5).filter(any), st.integers(1, 32))
def test_the_nodes_always_fit_the_machines(machines, most):
    nodes, cores = divide(machines, most)
    assert 1 <= nodes <= min(most, sum(own // cores for own in machines))


def test_sites_are_counted_without_reading_them():
    folder = as_folder({"a.csv": "not a table", "b.csv": ""})
    cases = [(folder, 2), (as_file(regressions([[1, 2]])), None), ({"data.sites": 7}, 7)]
    assert [count_sites(Settings.load(x).data) for x, _ in cases] == [n for _, n in cases]


def test_a_node_opens_no_other_nodes_file():
    settings = Settings.load(as_folder({"a.csv": TABLE, "b.csv": b"\0"}))
    host = Host.of(settings.data, 0, Owner.read({"partition-id": 0, "num-partitions": 2}))
    assert [len(site.table) for site in host.sites(Job(settings, Schema(), ("a",)), 1, 0)] == [2]
    with pytest.raises(fedkin.FedkinError, match=r"b\.csv"):
        host.sites(Job(settings, Schema(), ("b",)), 1, 0)


def leaf_folder():
    for part in ("train", "test"):
        Path("leaf", part).mkdir(parents=True)
        Path("leaf", part, "all.json").write_text(LEAF)
    return {"data.path": Path("leaf").absolute()}


def faces():
    Path("home").mkdir()
    np.savez("home/yale.npz", x=np.ones((4, 32, 32)), y=[0, 1, 0, 1])
    return {"data.name": "yale", "data.home": Path("home").absolute(), "data.sites": 2}


@pytest.mark.parametrize(
    "source",
    [
        lambda: as_folder({"a.csv": TABLE, "b.csv": TABLE, "notes.docx": "private"}),
        lambda: as_file(regressions([[1, 2]] * 2)),
        leaf_folder,
        faces,
    ],
)
def test_a_shipped_copy_stands_in_for_the_files(source, monkeypatch, tmp_path):
    def contents(data):
        return {k: load().digest() for k, load in open_source(data, 0).items()}, passed_over(data)

    data = Settings.load(source()).data
    before = contents(data)
    ship(data, tmp_path / "app")
    Path(data.path or data.home).rename("out of sight")
    monkeypatch.chdir("app")
    assert contents(as_shipped(data)) == before
    assert not any(b"private" in x.read_bytes() for x in Path().rglob("*") if x.is_file())


def test_data_too_large_for_ray_stays_where_it_is(monkeypatch, tmp_path):
    monkeypatch.setattr(cluster, "MOST_BYTES", len(TABLE) - 1)
    data = Settings.load(as_folder({"a.csv": TABLE})).data
    variables = cluster.Cluster("127.0.0.1:6379", [2]).receive(tmp_path / "app", data)
    assert variables["RAY_ADDRESS"] == "127.0.0.1:6379"
    assert not Path("app").exists()


@pytest.mark.parametrize("address", ["", "127.0.0.1", "127.0.0.1:{}", "//127.0.0.1:{}"])
def test_a_cluster_that_is_not_there_is_refused_at_once(address):
    with pytest.raises(fedkin.FedkinError, match=r"No Ray cluster answers.*ray:HOST:PORT"):
        fedkin.run(runtime="ray:" + address.format(free_port()))


@pytest.mark.parametrize("columns", [3, 50])
def test_a_tree_is_wards_and_a_samples_tree_places_the_rest(columns, monkeypatch):
    rng, groups = np.random.default_rng(0), np.arange(300) % 3
    points = 10 * np.eye(columns)[groups] + rng.normal(size=(300, columns))
    (labels,) = trees.cuts(points, [7])
    assert labels.tolist() == (fcluster(ward(points), 7, "maxclust") - 1).tolist()
    monkeypatch.setattr(trees, "MOST_POINTS", 100)
    assert adjusted_rand_score(groups, *trees.cuts(points, [3])) == 1


def imported_by(*words):
    ran = command(sys.executable, "-X", "importtime", "-m", "fedkin", *words, check=True)
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in ran.stderr.splitlines()}


def test_help_loads_no_heavy_library():
    assert imported_by("--help") & {"flwr", "numpy", "pydantic", "typer"} == {"typer"}


@pytest.mark.slow
def test_no_linear_method_imports_torch():
    words = [f"{key}={x}" for key, x in as_file(regressions([[1, 2], [2, 1]] * 2)).items()]
    every = "baselines=local,fedavg,finetune,gtv,oneshot,sattler"
    assert imported_by("run", *words, every, "rounds=2") & {"numpy", "torch"} == {"numpy"}
