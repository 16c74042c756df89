"""The only module that touches Flower's private names. Check it first when Flower is upgraded."""

from flwr.app import Message
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["Run", "assume_identity", "set_message_id"]

_SERVER_NODE = 1


def assume_identity(run_id: int) -> None:
    """Outside Flower's own processes, `Message(...)` raises until this is set."""
    TaskIdentity.run_id = run_id
    TaskIdentity.task_id = run_id
    TaskIdentity.node_id = _SERVER_NODE


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id
