"""What the strategies share: FedAvg's sampling and metrics, with a model for each node."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, count
from logging import INFO, WARNING
from typing import Any, NamedTuple

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid, strategy

from base.arrays import Array, lengths, unit_rows
from base.errors import FedkinError
from fedkin.flower.client import CONFIG, OFFER, best_of
from fedkin.flower.records import Layout, loss_in
from strategies.shared.sketch import LONG, sketch

#: An update so many times as long as the median node's is left out. Rule of thumb.
_WILD = 10


@dataclass(repr=False)
class Result(strategy.Result):
    """Flower's result, with each node's model and group. `arrays` is the largest group's model."""

    models: dict[int, ArrayRecord] = field(default_factory=dict)
    """Each node's model, by node id."""
    groups: dict[int, int] = field(default_factory=dict)
    """Each node's group, by node id. Groups are numbered from 0."""


class Trained(NamedTuple):
    """The sound replies of a round. Each field has a row for every node."""

    nodes: Array
    models: Array
    updates: Array
    """The change from the model that the node was sent."""
    examples: Array

    def take(self, rows: Array) -> "Trained":
        return Trained(*(values[rows] for values in self))

    @property
    def mean(self) -> Array:
        """FedAvg's model."""
        shares = self.examples / self.examples.sum()
        return np.asarray(shares.astype(self.models.dtype) @ self.models)

    @property
    def directions(self) -> Array:
        """Sketches of the updates, of length 1, since a larger node takes more steps."""
        return np.asarray(unit_rows(sketch(self.updates.T, 0, LONG).T))


class Personalised(strategy.FedAvg):
    """Sends each node its own model, or else its group's. A subclass writes `_update`."""

    groups: dict[int, int]
    """Each node's group so far, by node id."""

    def __init__(self, *args: Any, loss_key: str = "", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.loss_key = loss_key

    def _begin(self) -> None:
        """Forget any earlier run."""

    @abstractmethod
    def _update(self, round: int, trained: Trained) -> None:
        """Set the groups and the models after a round."""

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Run Flower's rounds, and return its result with `models` and `groups`.

        `evaluate_fn` gets the largest group's model.
        """
        self._grid, self._timeout, self._config = (
            grid,
            timeout,
            ConfigRecord({**(evaluate_config or {})}),
        )
        self._layout = Layout(initial_arrays)
        self._centres = [self._layout.vector(initial_arrays)]  # each group's model
        self._own: dict[int, Array] = {}
        self._placed: set[int] = set()  # the nodes that need not choose a group
        self._wrapped: set[int] = set()
        self._search_at = self._pause = 1
        self.groups = {}
        self._begin()
        configs = train_config, evaluate_config
        result = super().start(grid, initial_arrays, num_rounds, timeout, *configs, evaluate_fn)
        self._place(grid.get_node_ids())
        numbers = {old: new for new, old in enumerate(sorted(set(self.groups.values())))}
        groups = {node: numbers[group] for node, group in self.groups.items()}
        return Result(**vars(result), models=self._records(self.groups), groups=groups)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        if not hasattr(self, "groups"):
            raise FedkinError(
                f"{type(self).__name__} has a model for each node, so it must run by its own "
                "`start`. Take it out of any wrapper that expects a single global model."
            )
        self._config["server-round"] = server_round
        messages = [*super().configure_train(server_round, arrays, config, grid)]
        choosing = self._wrapped - self._placed if len(self._centres) > 1 else set()
        self._address([x for x in messages if x.metadata.dst_node_id not in choosing], config)
        offer = self._offer(self._centres if choosing else (), config)
        for message in messages:
            if message.metadata.dst_node_id in choosing:
                message.content = offer
        return messages

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        messages = [*super().configure_evaluate(server_round, arrays, config, grid)]
        self._address(messages, config)
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        valid = self._check_and_log_replies(replies, is_train=True)[0]
        contents = {reply.metadata.src_node_id: reply.content for reply in valid}
        for node, content in contents.items():
            if losses := self._offered_losses(node, content):
                self._assign(node, losses)
        if not (trained := self._sound(contents)):
            return None, None
        self._update(server_round, trained)
        sizes = Counter(self.groups.values())
        log(INFO, "aggregate_train: Groups of %s nodes", sorted(sizes.values(), reverse=True))
        used = [contents[node] for node in trained.nodes.tolist()]
        metrics = self.train_metrics_aggr_fn(used, self.weighted_by_key)
        return self._layout.record(self._centres[self._largest]), metrics

    @property
    def _largest(self) -> int:
        return int(np.bincount([*self.groups.values()], minlength=1).argmax())

    def _model(self, node: int) -> Array:
        return self._own.get(node, self._centres[self.groups[node]])

    def _records(self, nodes: Iterable[int]) -> dict[int, ArrayRecord]:
        """Return these nodes' models. A group's is made once."""
        models = {node: self._model(node) for node in nodes}
        distinct = {id(model): model for model in models.values()}
        records = {key: self._layout.record(model) for key, model in distinct.items()}
        return {node: records[id(model)] for node, model in models.items()}

    def _content(self, model: ArrayRecord, config: ConfigRecord) -> RecordDict:
        return RecordDict({self.arrayrecord_key: model, self.configrecord_key: config})

    def _offer(self, models: Iterable[Array], config: ConfigRecord) -> RecordDict:
        """Return the content in which a wrapped ClientApp gets several models."""
        keys = {"arrays": self.arrayrecord_key, "config": self.configrecord_key}
        content = RecordDict({str(at): self._layout.record(x) for at, x in enumerate(models)})
        content[OFFER] = ConfigRecord({**keys, "loss": self.loss_key})
        content[CONFIG], content[self.configrecord_key] = self._config, config
        return content

    def _offered_losses(self, node: int, content: RecordDict) -> list[float]:
        """Return the losses of any models that were offered, and note if the node takes offers."""
        if OFFER not in content:
            return []
        self._wrapped.add(node)
        losses: Any = content.config_records[OFFER].get("losses", [])
        return [*losses]

    def _address(self, messages: Sequence[Message], config: ConfigRecord) -> None:
        """Put each node's model in its message."""
        self._place(nodes := [message.metadata.dst_node_id for message in messages])
        for message, model in zip(messages, self._records(nodes).values(), strict=True):
            message.content = self._content(model, config)

    def _place(self, nodes: Iterable[int]) -> None:
        """Give each node that is due to choose the group whose model has its lowest loss."""
        due = [node for node in nodes if node not in self._placed]
        self.groups = dict.fromkeys(due, self._largest) | self.groups
        if len(self._centres) > 1:
            for node, losses in self._losses(dict.fromkeys(due, self._centres)).items():
                self._assign(node, losses)

    def _assign(self, node: int, losses: Sequence[float]) -> None:
        self.groups[node] = best_of(losses)
        self._placed.add(node)

    def _losses(self, offers: Mapping[int, Sequence[Array]]) -> dict[int, list[float]]:
        """Have nodes evaluate their models. Return the losses of those that answered for all.

        A node gets one message at a time, and none after one that it has failed to answer.
        """
        losses: dict[int, list[float]] = {node: [] for node in offers}
        for turn in count(1):
            messages = []
            for node, known in losses.items():
                if not (left := offers[node][len(known) :]):
                    continue
                if node in self._wrapped:
                    content = self._offer(left, self._config)
                else:
                    content = self._content(self._layout.record(left[0]), self._config)
                messages.append(Message(content, node, "evaluate"))
            if not messages:
                break
            for reply in self._grid.send_and_receive(messages, timeout=self._timeout):
                if reply.has_error():
                    log(WARNING, "An evaluation failed: %s", reply.error.reason)
                    continue
                node, content = reply.metadata.src_node_id, reply.content
                offered = self._offered_losses(node, content)
                losses[node] += offered or [loss_in(content, self.loss_key)]
            losses = {k: x for k, x in losses.items() if len(x) >= min(turn, len(offers[k]))}
        if silent := sorted(offers.keys() - losses.keys()):
            log(WARNING, "The nodes %s failed to evaluate, and have no say in the groups.", silent)
        return losses

    def _relative_losses(self, offers: Mapping[int, Sequence[Array]]) -> dict[int, Array]:
        """Return finite `_losses`, as shares of each node's mean, so that no one node decides."""
        finite = {k: np.array(x) for k, x in self._losses(offers).items() if np.isfinite(x).all()}
        return {node: x / (abs(x).mean() or 1) for node, x in finite.items()}

    def _searched(self, round: int, changed: bool) -> None:
        """Plan the next search. It comes at once after a change, and otherwise ever later."""
        self._pause = 1 if changed else 2 * self._pause
        self._search_at = round + self._pause

    def _sound(self, contents: Mapping[int, RecordDict]) -> Trained | None:
        """Return the replies that can be used, and name the nodes of the others."""
        rows = []
        for node, content in contents.items():
            (record,), (metrics,) = content.array_records.values(), content.metric_records.values()
            examples: Any = metrics[self.weighted_by_key]
            if not self._layout.fits(record):
                _leave_out(node, "its arrays have other names or shapes than those sent")
            elif not np.isfinite(model := self._layout.vector(record)).all():
                _leave_out(node, "its model is not finite")
            elif examples > 0:
                rows.append((np.uint64(node), model, model - self._model(node), examples))
        if not rows:
            return None
        rows.sort(key=lambda row: row[0])  # the order of arrival must not matter
        trained = Trained(*map(np.array, zip(*rows, strict=True)))
        # More examples mean more steps, and so a longer update.
        steps = np.maximum(trained.examples / np.median(trained.examples), 1)
        sizes = lengths(trained.updates.astype(float)) / steps
        wild = (sizes > _WILD * np.median(sizes)) & (np.median(sizes) > 0)
        for node in compress(trained.nodes, wild):
            _leave_out(node, f"its update is over {_WILD} times the usual length")
        return trained.take(~wild)


def _leave_out(node: int, why: str) -> None:
    log(WARNING, "Node %s is left out of this round: %s. Check its data's scale.", node, why)
