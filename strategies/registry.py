"""The strategies that `strategy` and `baselines` can name."""

import inspect
from typing import get_args

from base.errors import FedkinError, suggestion
from base.plugins import Plugin, in_file
from data.schema.targets import Task
from strategies.baselines.oneshot.server import OneShot
from strategies.baselines.sattler.server import Sattler
from strategies.baselines.server import FedAvg, FineTune, Local
from strategies.fedem.server import FedEM
from strategies.fmtc.server.method import FMTC, LocalClustering
from strategies.gtv.server.method import GTVMin
from strategies.ifca.server.method import IFCA
from strategies.mixed.server import Mixed, Pooled
from strategies.privacy.methods import SUMMED, covered
from strategies.rivals.server import Ditto, FedBN, FedProx, FedRep
from strategies.selection.auto.candidates import CANDIDATES
from strategies.settings import Settings
from strategies.shared.method import Method

AUTO = "auto"
#: As `strategy`: the run reads the sites' files and agrees on their columns, and fits nothing.
NONE = "none"
DESCRIBE, STUDY = "describe", "study"
#: These are no `Method`: they hold no rows out, and cannot be baselines.
ANALYSES = NONE, DESCRIBE, STUDY
#: Two methods may share a name if their tasks differ. With `task=auto`, the first decides.
METHODS: tuple[type[Method], ...] = (
    FMTC,
    IFCA,
    GTVMin,
    Mixed,
    Pooled,
    Local,
    LocalClustering,
    FedAvg,
    FineTune,
    OneShot,
    Sattler,
    FedEM,
    FedProx,
    Ditto,
    FedRep,
    FedBN,
)
#: The settings that only one task has. The first that is set decides `task=auto`.
_ROLES = {"time": "survival", "entry": "survival", "exposure": "count", "transform": "regression"}
_REGISTERED: dict[str, type[Method]] = {}


def register(method: type[Method]) -> str:
    """Let runs in this process name a class that is in no file, as one in a notebook is."""
    if method not in METHODS:
        _REGISTERED[method.name] = _checked(method, method.__name__)
    return method.name


def choose_methods(settings: Settings) -> tuple[str, list[type[Method]], list[type[Method]]]:
    """Return the task, the candidates for `strategy`, and the baselines.

    The task is `auto` if the target's values decide it. Only `auto` has several candidates.
    """
    task, candidates, baselines = _choose(settings)
    if settings.data.codebook and not settings.privacy.private:
        raise FedkinError("data.codebook is for a private run. Set privacy.epsilon, or unset it.")
    if not (settings.privacy.private or settings.privacy.secure):
        return task, candidates, baselines
    leads, others = ([x.name for x in some] for some in (candidates, baselines))
    if len(candidates) > 1:  # `auto` chooses among what the sums allow
        leads = [AUTO] if settings.privacy.private else [*SUMMED]
        others = [name for name in others if name in SUMMED or name not in CANDIDATES]
    return task, [covered(settings, x) for x in leads], [covered(settings, x) for x in others]


def _choose(settings: Settings) -> tuple[str, list[type[Method]], list[type[Method]]]:
    task: str = settings.task
    names = [settings.strategy]
    unlabelled = task == "clustering" or (task == AUTO and not settings.data.target_column)
    if settings.strategy == AUTO:
        names = [FMTC.name] if unlabelled else [*CANDIDATES]
    if (name := settings.strategy) in ANALYSES:
        if settings.baselines:
            raise FedkinError(
                f"strategy={name} holds no rows out, and so has no baselines. Unset them."
            )
        if name != NONE and settings.privacy.private:
            raise FedkinError(
                f"A private run does not cover {name}. Set privacy.sums=secure instead."
            )
        if name == STUDY and (unlabelled or settings.model.name != "linear"):
            raise FedkinError("A study needs data.formula or data.target, and takes no model.name.")
        names, task = [], "clustering" if unlabelled else task
    elif task == AUTO and len(tasks := _named(names[0])[0].tasks) == 1:
        task = tasks[0]
    if task == AUTO:
        task = next((its for key, its in _ROLES.items() if getattr(settings.data, key)), AUTO)
    candidates = [_for_task(name, task) for name in names]
    baselines = [_for_task(name, task) for name in settings.baselines]
    _check_task(settings, task)
    chosen = {*candidates, *baselines}
    if len({method.name for method in chosen}) < len(chosen):
        raise FedkinError("Two of the run's strategies have one name. Give each its own `name`.")
    if settings.keywords and not (settings.model.from_file or chosen - {*METHODS}):
        raise FedkinError(
            "`options` is for a model or strategy of yours, and this run has none. "
            "Unset it, or set model.name=FILE.py:function."
        )
    return task, candidates, baselines


def tasks_of(name: str) -> list[str]:
    """Return the tasks that the strategy of this name can do."""
    if name == AUTO:
        return list(get_args(Task))
    return [task for method in _named(name) for task in method.tasks]


def _check_task(settings: Settings, task: str) -> None:
    """Refuse data settings that contradict the task."""
    if task != "clustering" and not settings.data.target_column:
        raise FedkinError(
            f"The strategy {settings.strategy!r} needs a column to predict. Set data.target, "
            "or cluster the rows with strategy=fmtc."
        )
    if settings.data.positive and task in ("regression", "count", "clustering"):
        raise FedkinError(f"data.positive makes two classes, and the task is {task}. Unset one.")
    if task == "survival" and not settings.data.time:
        raise FedkinError("task=survival needs the column of durations. Set data.time.")
    for key, its in _ROLES.items():
        if getattr(settings.data, key) and task != its:
            raise FedkinError(f"data.{key} is for task={its}, and the task is {task}. Unset one.")
    if task == "clustering" and settings.data.weight:
        raise FedkinError("Clustering gives all rows the same weight. Unset data.weight.")
    if task == "clustering" and settings.data.test_sites:
        raise FedkinError(
            "data.test-sites scores sites on others' models, and clustering gives a new site "
            "none. Unset it, and hold rows out with data.test."
        )


def _named(name: str) -> list[type[Method]]:
    """Return the methods of this name: one from a user's file, or ours for different tasks."""
    if in_file(name):
        return [_checked(Plugin.read(name, "strategy").load(), name)]
    known = *METHODS, *_REGISTERED.values()
    if methods := [method for method in known if method.name == name]:
        return methods
    names = list(dict.fromkeys(method.name for method in known))
    raise FedkinError(
        f"There is no strategy {name!r}.{suggestion(name, names)} For `strategy` and `baselines`, "
        f"choose from {', '.join(names)} and FILE.py:Class; `strategy` may also be auto, "
        "study, describe or none."
    )


def _checked(method: object, name: str) -> type[Method]:
    """Return a user's class, or say why it cannot be a strategy."""
    if not (isinstance(method, type) and issubclass(method, Method)) or inspect.isabstract(method):
        raise FedkinError(f"{name} is not a strategy. Derive it from fedkin.Method, with a `fit`.")
    if method.name in (AUTO, *ANALYSES, *(x.name for x in METHODS)) and method not in METHODS:
        raise FedkinError(f"{name} is called {method.name!r}, as one of ours is. Set its `name`.")
    return method


def _for_task(name: str, task: str) -> type[Method]:
    needed = {"regression", "classification"} if task == AUTO else {task}
    for method in _named(name):
        if needed <= set(method.tasks):
            return method
    suited = [method.name for method in METHODS if needed <= set(method.tasks)]
    raise FedkinError(
        f"The strategy {name!r} cannot do this run's task, {' or '.join(sorted(needed))}. "
        f"Change `task`, or choose from {', '.join(suited)}."
    )
