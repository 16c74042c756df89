"""The only module that touches Flower's private names. Check it first when Flower is upgraded."""

import hashlib
import io
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Context, Error, Message
from flwr.common.serde import user_config_from_proto, user_config_to_proto
from flwr.proto import control_pb2, fab_pb2, fleet_pb2, runtime_pb2
from flwr.serverapp import Grid
from flwr.supercore.constant import TaskType
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.run import Run as Run
from flwr.supercore.run import RunNotRunningException
from flwr.supercore.task_identity import TaskIdentity

from base.arrays import Json
from base.errors import FedkinError, UnreachableError
from strategies.engine.delivery import in_background

if TYPE_CHECKING:  # these load FastAPI, which a run in one process can do without
    from flwr.supercore.control.control_http_client import ControlHttpClient
    from flwr.supercore.runtime import RuntimeHttpClient

_SERVER_NODE, _APP_FAILED = 1, 2
#: The first wait before a message's parts are asked for again. It doubles with each try.
_RETRY_SECONDS = 0.15
#: How often a busy node asks whether the run goes on, and Flower's pause while a reply is awaited.
_ASK_SECONDS, _REPLY_SECONDS = 3.0, 0.5


def assume_identity(run_id: int) -> None:
    """Give this process the identity of a ServerApp.

    Outside Flower's own processes, `Message(...)` raises until this is set.
    """
    if TaskIdentity._run_id is None:
        TaskIdentity.run_id = TaskIdentity.task_id = run_id
        TaskIdentity.node_id = _SERVER_NODE


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


def pin_nodes_to_workers(grid: Grid) -> None:
    """Make a simulation send each node's messages to one worker.

    A simulation hands a message to any idle worker, so each would come to load every site.
    """
    grids = sys.modules.get("flwr.superlink.grid")  # it takes a second to import
    if not (grids and isinstance(grid, grids.InMemoryGrid)):
        return
    # Flower's own thread imports Ray through this module too, so the import lock prevents a race.
    backend = import_module("flwr.server.superlink.fleet.vce.backend.raybackend")

    def submit(pool: Any, call: Callable[..., Any], job: tuple[Any, Any, str, Any]) -> Any:
        return call(pool.pool[int(job[2]) % len(pool.pool)], *job)  # Ray queues a worker's calls

    backend.BasicActorPool.submit = submit
    backend.BasicActorPool.add_actor_back_to_pool = lambda pool, future: None


class Node(NamedTuple):
    id: int
    name: str
    key: bytes
    online: bool


class Submitted(NamedTuple):
    """A run as the SuperLink sees it."""

    id: int
    config: Json
    started: bool
    outcome: str
    """`completed`, `failed` or `stopped`; empty while it lasts."""
    details: str

    @property
    def lost(self) -> bool:
        """Whether Flower has declared the ServerApp dead, after a minute without contact."""
        return self.outcome == "failed" and self.details.startswith("No heartbeat")


class Control:
    """A SuperLink's control routes."""

    def __init__(self, client: "ControlHttpClient", address: str, federation: str = "") -> None:
        self._client, self._address, self._federation = client, address, federation

    @classmethod
    def at(cls, address: str, authority: Path) -> Self:
        from flwr.supercore.control.control_http_client import ControlHttpClient

        client = ControlHttpClient.from_server_address(address, False, authority.read_bytes(), [])
        return cls(client, address)

    @classmethod
    def named(cls, name: str) -> Self:
        """Open a connection of Flower's own config, with any login that it has."""
        from click import ClickException
        from flwr.cli.flower_config import read_superlink_connection
        from flwr.cli.utils import init_http_client_from_connection

        try:
            with redirect_stdout(io.StringIO()):
                connection = read_superlink_connection(name)
                client = init_http_client_from_connection(connection)
        except ClickException as error:
            raise FedkinError(f"The connection {name!r} cannot be used: {error.message}") from None
        return cls(client, connection.address or name, connection.federation or "")

    def nodes(self) -> list[Node]:
        with _asking(self._address):
            nodes = self._client.ListNodes(control_pb2.ListNodesRequest()).nodes_info
        return [
            Node(x.node_id, x.name, x.public_key, x.status == "online")
            for x in nodes
            if x.status != "unregistered"
        ]

    def register(self, key: bytes, name: str) -> None:
        with _asking(self._address):
            self._client.RegisterNode(control_pb2.RegisterNodeRequest(public_key=key, name=name))

    def unregister(self, node: int) -> None:
        with _asking(self._address):
            self._client.UnregisterNode(control_pb2.UnregisterNodeRequest(node_id=node))

    def submit(self, app: Path, config: Json) -> int:
        from flwr.cli.build import build_fab_from_disk

        bundle = build_fab_from_disk(app)
        request = control_pb2.StartRunRequest(
            fab=fab_pb2.Fab(hash_str=hashlib.sha256(bundle).hexdigest(), content=bundle),
            override_config=user_config_to_proto(config),
            federation=self._federation,
        )
        with _asking(self._address):
            return self._client.StartRun(request).run_id

    def runs(self, run: int | None = None) -> list[Submitted]:
        """Return that run, or the latest ones."""
        with _asking(self._address):
            runs = self._client.ListRuns(control_pb2.ListRunsRequest(run_id=run)).run_dict
        return [
            Submitted(
                x.run_id,
                user_config_from_proto(x.override_config),
                x.status.status != "pending",
                x.status.sub_status,
                x.status.details.removeprefix("ServerApp failed with exception: "),
            )
            for x in runs.values()
        ]

    def stop(self, run: int) -> None:
        with _asking(self._address):
            self._client.StopRun(control_pb2.StopRunRequest(run_id=run))


def retry_pulls_sooner() -> None:
    """Shorten Flower's wait before it asks again for a message's parts.

    A message is announced just before its parts are there, and Flower then waits a second.
    """
    from flwr.supercore.inflatable.inflatable_utils import pull_objects

    defaults = pull_objects.__kwdefaults__ or {}
    if "initial_backoff" in defaults:
        defaults["initial_backoff"] = _RETRY_SECONDS


def run_supernode(clock: Any) -> None:
    """Run `flower-supernode` in this process, with `clock` as the module `time` of its loop.

    Flower's loop waits for each reply without end, so it gets a message only once that has one.
    """
    from flwr.supercore.retry import http_retry
    from flwr.supernode import start_client_internal
    from flwr.supernode.cli import flower_supernode

    pull = start_client_internal._pull_and_store_message

    def pull_and_await(**given: Any) -> int | None:
        if (run := pull(**given)) is not None:
            _await_reply(given["state"], partial(given["get_run"], run), clock.sleep)
        return run

    # Behind a web proxy, this is how a coordinator that is down shows. Flower would exit.
    vars(http_retry)["_RETRYABLE_TRANSPORT_ERRORS"] += (httpx.ProxyError,)
    vars(start_client_internal).update(time=clock, _pull_and_store_message=pull_and_await)
    retry_pulls_sooner()
    flower_supernode()


def _await_reply(state: Any, get_run: Callable[[], Run], sleep: Callable[[float], None]) -> None:
    """Wait for a SuperNode's latest task, and stop it if its run ends or its message expires.

    A task that does not complete gets an error as its reply.
    """
    from flwr.supernode.start_client_internal import _insert_message

    task = next(reversed(state.task_store.values()))
    message = next(iter(state.msg_store.copy().values())).message
    asked_at, asking = time.time(), None
    # The coordinator's clock may be minutes ahead of this one.
    expiry = min(message.metadata.created_at, asked_at) + message.metadata.ttl
    while task.status.status != "finished":
        sleep(_REPLY_SECONDS)
        answered = asking is not None and asking.done()
        if time.time() > expiry:
            state.finish_task(task.task_id, "stopped", "it did not finish by federation.deadline")
        elif asking and answered and isinstance(asking.exception(), RunNotRunningException):
            state.finish_task(task.task_id, "stopped", "the run has ended")
        elif (answered or not asking) and time.time() - asked_at > _ASK_SECONDS:
            # The call lasts for as long as the SuperLink is down.
            asked_at, asking = time.time(), in_background(get_run)
    if task.status.sub_status != "completed":
        state.delete_messages()  # a worker may have left half a reply
        state.object_store.clear()
        state.store_message(message)
        state.record_message_processing_end(message.metadata.message_id)
        reply = Message(Error(_APP_FAILED, task.status.details), reply_to=message)
        _insert_message(reply, state, state.object_store)


class Task(NamedTuple):
    token: str
    run: int
    bundle: str
    """Its hash, as the SuperLink gives it."""


class Tasks(NamedTuple):
    """A SuperNode's queue of tasks, where fedkin takes the place of Flower's executor."""

    address: str
    secret: bytes

    @contextmanager
    def acquiring(self) -> Iterator[Callable[[], Task | None]]:
        """Yield a function that claims the next one, if there is one."""
        from flwr.supercore import interceptors

        routes = frozenset({"/flwr.proto.Runtime/AcquireTask"})
        signing = interceptors.SuperExecAuthHttpInterceptor(
            master_secret=self.secret, protected_methods=routes
        )
        request = runtime_pb2.AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP])

        def acquire() -> Task | None:
            with _asking(self.address):
                task = (found := client.AcquireTask(request)).task
            return Task(found.token, task.run_id, task.fab_hash) if found.token else None

        with self._client(signing) as client:
            yield acquire

    def report(self, token: str, failure: str = "") -> bool:
        """Send a task's heartbeat, or its `failure`. Return false if the task has ended."""
        from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor

        with self._client(RuntimeTokenHttpInterceptor(token)) as client, _asking(self.address):
            try:
                if failure:
                    output = runtime_pb2.PushTaskOutputRequest(sub_status="failed", details=failure)
                    client.PushTaskOutput(output)
                return client.SendTaskHeartbeat(runtime_pb2.SendTaskHeartbeatRequest()).success
            except httpx.HTTPStatusError:  # its token is void
                return False

    def carry_out(
        self, answer: Callable[[Message, Context, bytes, str], Message], token: str
    ) -> bool:
        """Fetch a task's message, answer it, and send the reply.

        `answer` also gets the run's bundle and any account. Return false if it raised.
        """
        from flwr.supercore import interceptors
        from flwr.supernode.runtime import run_clientapp as flower

        with self._client(interceptors.RuntimeTokenHttpInterceptor(token)) as client:
            message, context, run, bundle = flower.pull_task_input(client)
            try:
                reply = answer(message, context, bundle.content, run.account_name)
            except Exception as error:
                traceback.print_exc()
                reason = f"{type(error).__name__}; its log has the rest"
                reply = Message(Error(_APP_FAILED, reason), reply_to=message)
            flower.push_message(client, reply, context)
            flower.push_task_output(client, context, "completed", "")
        return not reply.has_error()

    def _client(self, signing: Any) -> "RuntimeHttpClient":
        from flwr.supercore import interceptors
        from flwr.supercore.runtime import RuntimeHttpClient

        version = interceptors.RuntimeVersionHttpInterceptor(component_name="fedkin")
        return RuntimeHttpClient.from_server_address(self.address, True, None, [version, signing])


def may_activate(address: str, authority: Path, key: ec.EllipticCurvePrivateKey) -> bool:
    """Say whether a node could connect with this key now, by connecting and leaving."""
    from flwr.supernode.fleet_http_client import FleetHttpClient
    from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

    signing = [NodeAuthHttpInterceptor(key, key.public_key())]
    public = public_key_to_bytes(key.public_key())
    request = fleet_pb2.ActivateNodeRequest(public_key=public, heartbeat_interval=10)
    client = FleetHttpClient.from_server_address(address, False, authority.read_bytes(), signing)
    try:
        with client, _asking(address):
            node = client.ActivateNode(request).node_id
            client.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=node))
    except UnreachableError:
        raise
    except FedkinError:
        return False
    return True


@contextmanager
def _asking(address: str) -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        if isinstance(error, httpx.HTTPStatusError) and error.response.status_code < 502:
            said = " ".join(error.response.text.split())[:300]
            if error.response.status_code == httpx.codes.FORBIDDEN and "nginx" in said:
                said = "it is the sites' proxy. Give the address of the SuperLink behind it."
            raise FedkinError(f"{address} refused the request: {said}") from None
        raise UnreachableError(
            f"The SuperLink at {address} cannot be reached ({error}). Check that it is up, and the "
            "connection's address and certificate."
        ) from None
