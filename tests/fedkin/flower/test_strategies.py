"""The drop-in strategies, on a ClientApp that fits linear regressions by gradient steps."""

import logging
import random

import cvxpy as cp
import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping, FedAvg, Result
from sklearn.metrics import adjusted_rand_score

import fedkin
from fedkin import FedkinError
from fedkin.flower import IFCA, GTVMin, choosing
from fedkin.runtimes.embedded import EmbeddedGrid

SIZE = 20
BOTH = pytest.mark.parametrize("kind", [IFCA, GTVMin])


class Nodes(EmbeddedGrid):
    """Each node has the weights of its group. `fault` may replace any node's reply."""

    def __init__(self, groups, wrap=False, names=("arrays", "config", "eval_loss"), steps=5):
        super().__init__(len(groups))
        rng, app, (arrays, config, loss) = np.random.default_rng(0), ClientApp(), names
        self.truth = rng.normal(size=(max(groups) + 1, SIZE))[groups]
        self.x = rng.normal(size=(len(groups), 60, SIZE))
        self.y = np.matvec(self.x, self.truth) + 0.3 * rng.normal(size=self.x.shape[:2])
        self.ids, self.away, self.sent = super().get_node_ids(), set(), []
        self.groups, self.fault = dict(zip(self.ids, groups, strict=True)), lambda *_: None

        @app.train()
        def train(message, context):
            at, model = context.node_config["partition-id"], message.content[arrays]
            x, y, w = self.x[at, :40], self.y[at, :40], model["w"].numpy()
            for _ in range(steps):
                w = w - message.content[config]["lr"] * (x.T @ (x @ w - y) / 40).astype(w.dtype)
            count = Array(np.array(model["batches"].numpy() + steps))
            content = {
                "a": ArrayRecord({"w": Array(w), "batches": count}),
                "m": MetricRecord({"num-examples": 40, "train_loss": 0.0}),
            }
            return Message(RecordDict(content), reply_to=message)

        @app.evaluate()
        def evaluate(message, context):
            at, w = context.node_config["partition-id"], message.content[arrays]["w"].numpy()
            assert message.content[config]["server-round"] >= 1
            error = float(np.mean((self.x[at, 40:] @ w - self.y[at, 40:]) ** 2))
            metrics = MetricRecord({"num-examples": 20, loss: error})
            return Message(RecordDict({"m": metrics}), reply_to=message)

        self._app = choosing(app) if wrap else app

    def get_node_ids(self):
        return [node for node in self.ids if node not in self.away]

    def answer(self, sent):
        self.sent.append((sent.metadata.message_type, len(sent.content.array_records)))
        reply = super().answer(sent)
        fault = self.fault(self.ids.index(sent.metadata.dst_node_id), sent, reply)
        return None if fault == "silent" else fault or reply

    def fit(self, strategy, rounds=8, **more):
        random.seed(0)  # Flower samples with it
        start = {"w": Array(np.zeros(SIZE, np.float32)), "batches": Array(np.array(0))}
        config = ConfigRecord({"lr": 0.1})
        return strategy.start(self, ArrayRecord(start), rounds, train_config=config, **more)

    def weights(self, result):
        return np.array([result.models[node]["w"].numpy() for node in self.ids])

    def errors(self, result):
        return np.linalg.norm(self.weights(result) - self.truth, axis=1)

    def rand(self, result):
        return adjusted_rand_score(
            *([x[n] for n in self.ids] for x in (self.groups, result.groups))
        )


@pytest.fixture(autouse=True)
def quiet(caplog):
    logging.getLogger("flwr").addHandler(caplog.handler)
    with caplog.at_level(logging.WARNING, "flwr"):
        yield
    logging.getLogger("flwr").removeHandler(caplog.handler)


@BOTH
@pytest.mark.parametrize("sizes", [(2, 2), (4, 4, 4), (10, 3, 3, 2)])
def test_they_find_the_groups_and_their_number(kind, sizes):
    nodes = Nodes(np.repeat(range(len(sizes)), sizes).tolist())
    result = nodes.fit(kind(), rounds=12)
    assert isinstance(result, Result)
    assert nodes.rand(result) == 1
    assert set(result.groups.values()) == set(range(len(sizes)))
    assert nodes.errors(result).max() < 0.5  # FedAvg's is about 3
    assert result.evaluate_metrics_clientapp[12]["eval_loss"] < 0.25
    assert any(np.allclose(result.arrays["w"].numpy(), w, atol=0.1) for w in nodes.weights(result))


@BOTH
def test_without_groups_they_are_fedavg(kind):
    nodes = Nodes([0] * 10)
    expected, result = nodes.fit(FedAvg(), 4), nodes.fit(kind(), 4)
    assert set(result.groups.values()) == {0}
    for model in result.arrays, *result.models.values():
        np.testing.assert_allclose(model["w"].numpy(), expected.arrays["w"].numpy(), atol=1e-5)
        assert [(k, x.dtype) for k, x in model.items()] == [("w", "float32"), ("batches", "int64")]
        assert model["batches"].numpy() == 4 * 5


@BOTH
def test_they_take_fedavgs_arguments(kind):
    nodes = Nodes([0, 1] * 15, names=("weights", "options", "mse"))
    strategy = kind(
        0.4,
        fraction_evaluate=0.0,
        arrayrecord_key="weights",
        configrecord_key="options",
        train_metrics_aggr_fn=lambda replies, _: MetricRecord({"nodes": len(replies)}),
        loss_key="mse",
    )
    result = nodes.fit(strategy, 12, evaluate_fn=lambda round, _: MetricRecord({"round": round}))
    assert nodes.rand(result) == 1
    assert {x["nodes"] for x in result.train_metrics_clientapp.values()} == {12}
    assert (len(result.evaluate_metrics_serverapp), result.evaluate_metrics_clientapp) == (13, {})


@BOTH
def test_a_loss_that_cannot_be_found_is_an_error(kind):
    with pytest.raises(FedkinError, match=r"metrics 'num-examples', 'mse', .* `loss_key`"):
        Nodes([0, 1] * 2, names=("arrays", "config", "mse")).fit(kind())


@BOTH
def test_the_wrapper_changes_only_the_messages(kind):
    plain, wrapped = Nodes([0, 1, 2] * 4), Nodes([0, 1, 2] * 4, wrap=True)
    results = [nodes.fit(kind(fraction_evaluate=0.0), 6) for nodes in (plain, wrapped)]
    np.testing.assert_allclose(plain.weights(results[0]), wrapped.weights(results[1]), atol=0.01)
    assert len(wrapped.sent) < 0.6 * len(plain.sent)
    assert {count for _, count in plain.sent} == {1}


def test_a_wrapped_node_chooses_in_the_message_in_which_it_trains():
    nodes = Nodes([0, 1] * 4, wrap=True)
    assert nodes.rand(nodes.fit(IFCA(fraction_evaluate=0.0, clusters=2, recheck=1), 4)) == 1
    assert (
        nodes.sent[16:-8] == [("train", 2)] * 24
    )  # after round 1's search, before the last choice
    assert nodes.fit(FedAvg(), 2).arrays["batches"].numpy() == 10


def test_ifca_keeps_at_most_so_many_groups():
    nodes = Nodes([0, 1, 2, 3] * 3)
    assert len(set(nodes.fit(IFCA(clusters=2), 10).groups.values())) == 2


def test_a_node_whose_data_drifts_moves():
    nodes = Nodes([0, 1] * 4)

    def drift(round, _):
        if round == 3:
            nodes.x[0], nodes.y[0], nodes.groups[nodes.ids[0]] = nodes.x[1], nodes.y[1], 1

    assert nodes.rand(nodes.fit(IFCA(), evaluate_fn=drift)) == 1


@BOTH
@pytest.mark.parametrize("wrap", [False, True])
def test_they_survive_nodes_that_fail_leave_and_join(kind, wrap):
    nodes, rng = Nodes([0, 1, 2] * 6, wrap), np.random.default_rng(1)
    nodes.away = set(nodes.ids[-4:])

    def fault(at, sent, _):
        if at < 6 and rng.random() < 0.2:
            return "silent" if at % 2 else Message(Error(2, "out of memory"), reply_to=sent)
        return None

    def come_and_go(round, _):
        if round == 5:
            nodes.away = {*nodes.ids[6:8], nodes.ids[-1]}
        if round == 12:  # this one never trains
            nodes.away.remove(nodes.ids[-1])

    nodes.fault = fault
    result = nodes.fit(kind(), 12, evaluate_fn=come_and_go)
    assert nodes.rand(result) == 1
    assert nodes.errors(result).max() < 0.6


@BOTH
def test_a_round_without_replies_changes_nothing(kind):
    nodes = Nodes([0, 1] * 3)
    nodes.fault = lambda _, sent, __: sent.content["config"]["server-round"] == 3 and "silent"
    assert nodes.rand(result := nodes.fit(kind())) == 1
    assert 3 not in result.train_metrics_clientapp


@pytest.mark.grid
@BOTH
@pytest.mark.parametrize(
    ("w", "why"),
    [
        (np.full(SIZE, np.nan), "not finite"),
        (np.full(SIZE, 1e30), "times the usual length"),
        (np.zeros(3), "other names or shapes"),
    ],
)
def test_a_wild_node_is_named_and_harms_no_other(kind, w, why, caplog):
    def wild(at, sent, reply):
        if at == 0 and "a" in reply.content:
            reply.content["a"]["w"] = Array(w.astype(np.float32))

    nodes = Nodes([0, 1] * 5)
    nodes.fault = wild
    assert nodes.errors(nodes.fit(kind(), 12))[1:].max() < 0.3
    assert f"Node {nodes.ids[0]} is left out" in caplog.text
    assert why in caplog.text


@pytest.mark.parametrize("penalty", ["l2", "squared"])
def test_a_round_of_gtvmin_is_the_proximal_step_on_the_given_graph(penalty):
    nodes, edges = Nodes([0, 0, 1, 1, 1]), [(0, 1, 2.0), (1, 2, 0.5), (2, 3, 1.0), (4, 3, 1.0)]
    graph = [(nodes.ids[i], nodes.ids[j], weight) for i, j, weight in edges]
    alone = nodes.weights(nodes.fit(GTVMin(graph=graph, alpha=0), 1))
    found = nodes.weights(nodes.fit(GTVMin(graph=graph, alpha=0.2, penalty=penalty), 1))

    unit, z = np.median(np.linalg.norm(alone, axis=1)), cp.Variable(alone.shape)
    phi = cp.norm if penalty == "l2" else cp.sum_squares
    variation = sum(weight * phi(z[i] - z[j]) for i, j, weight in edges)
    cp.Problem(cp.Minimize(cp.sum_squares(z - alone / unit) / 2 + 0.2 * variation)).solve()
    np.testing.assert_allclose(found, unit * z.value, atol=5e-3)
    assert abs(found - alone).max() > 0.1


@pytest.mark.parametrize(
    "call",
    [
        lambda: IFCA(clusters=0),
        lambda: GTVMin(alpha=-1),
        lambda: GTVMin(penalty="l3"),
        lambda: GTVMin(graph=[(1, 2, -1)]),
        lambda: GTVMin(graph=[(1,)]),
        lambda: Nodes([0, 1]).fit(GTVMin(graph=[(0, 1)])),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(FedkinError):
        call()


def test_they_are_found_under_fedkin():
    assert fedkin.__getattr__("flower").IFCA is IFCA


@BOTH
def test_a_single_different_node_gets_its_own_model(kind):
    nodes = Nodes([0] * 9 + [1])
    assert nodes.errors(nodes.fit(kind(), 12))[-1] < 1.5  # FedAvg's is about 5


def test_a_wrapper_for_one_global_model_is_refused():
    with pytest.raises(FedkinError, match="its own `start`"):
        Nodes([0, 0]).fit(DifferentialPrivacyServerSideFixedClipping(IFCA(), 1.0, 1.0, 2))


def test_ifca_says_when_too_few_nodes_train_to_find_groups(caplog):
    Nodes([0] * 4 + [1] * 4).fit(IFCA(fraction_train=0.3), rounds=2)
    assert "at least 4 nodes train, and 2 did" in caplog.text
