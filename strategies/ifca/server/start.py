"""The weights that all groups start from, and how many of them they go on sharing."""

from base.arrays import Array
from base.errors import FedkinError
from strategies.engine import Job, Plan
from strategies.shared.averaging.models import Models
from strategies.shared.averaging.server import Averaging, Regime, run


def pretrained(job: Job) -> Plan[Array]:
    if not (rounds := job.settings.ifca.pretrain):
        return job.initial_weights()
    # A search follows, whose validation rows must be new to the models.
    trained = yield from run(Averaging(job, Models.single(job), rounds, Regime(rows="training")))
    return trained.models.weights(0)


def trunk_size(job: Job) -> int:
    head = job.settings.ifca.head
    return 0 if head == "all" else job.model.trunk_size(head)


def check_head(job: Job) -> None:
    if (head := job.settings.ifca.head) != "all" and not trunk_size(job):
        raise FedkinError(
            f"ifca.head={head} leaves no layer of this model to share. Lower or unset it, or "
            "choose a deeper model.name."
        )
