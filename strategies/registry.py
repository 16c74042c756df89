"""The strategies that `strategy` and `baselines` can name."""

from data.errors import FedkinError, suggestion
from strategies.baselines.server import FedAvg, FineTune, Local
from strategies.fmtc.server.method import FMTC, LocalClustering
from strategies.gtv.server.method import GTVMin
from strategies.ifca.server.method import IFCA
from strategies.method import Method
from strategies.oneshot.server import OneShot
from strategies.sattler.server import Sattler
from strategies.settings import Settings

#: Two methods may share a name if their tasks differ. With `task=auto`, the first decides.
METHODS: tuple[type[Method], ...] = (
    FMTC,
    IFCA,
    GTVMin,
    Local,
    LocalClustering,
    FedAvg,
    FineTune,
    OneShot,
    Sattler,
)


def choose_methods(settings: Settings) -> tuple[str, list[type[Method]]]:
    """Return the task, which is `auto` if the target decides it, and the methods to fit."""
    task: str = settings.task
    if task == "auto" and len(tasks := _named(settings.strategy)[0].tasks) == 1:
        task = tasks[0]
    names = dict.fromkeys([settings.strategy, *settings.baselines])
    methods = [_for_task(name, task) for name in names]
    if task != "clustering" and not settings.data.target_column:
        raise FedkinError(
            f"The strategy {settings.strategy!r} needs a column to predict. Set data.target, "
            "or cluster the rows with strategy=fmtc."
        )
    if task == "clustering" and settings.data.test_sites:
        raise FedkinError(
            "data.test-sites scores sites on others' models, and clustering gives a new site "
            "none. Unset it, and hold rows out with data.test."
        )
    return task, methods


def _named(name: str) -> list[type[Method]]:
    if methods := [method for method in METHODS if method.name == name]:
        return methods
    names = list(dict.fromkeys(method.name for method in METHODS))
    raise FedkinError(
        f"There is no strategy {name!r}.{suggestion(name, names)} "
        f"For `strategy` and `baselines`, choose from {', '.join(names)}."
    )


def _for_task(name: str, task: str) -> type[Method]:
    needed = {"regression", "classification"} if task == "auto" else {task}
    suited = [method for method in METHODS if needed <= set(method.tasks)]
    for method in _named(name):
        if method in suited:
            return method
    raise FedkinError(
        f"The strategy {name!r} cannot do this run's task, {' or '.join(sorted(needed))}. "
        f"Change `task`, or choose from {', '.join(method.name for method in suited)}."
    )
