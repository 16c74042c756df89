"""The optional wrapper with which a node tries several models in one message."""

from collections.abc import Sequence

import numpy as np
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from fedkin.flower.records import loss_in

#: In a request, the record that describes an offer of models. In a reply, it holds their losses,
#: and tells the server that the node takes such offers.
OFFER = "fedkin"
#: The record with the config under which the offered models are evaluated.
CONFIG = "fedkin.config"


def choosing(app: ClientApp) -> ClientApp:
    """Wrap a ClientApp, so that a node chooses its cluster itself, in one message.

    The node evaluates each model that it is offered, and trains the best. Without the wrapper, each
    model costs a message. Under any other strategy, the app works as before.

        app = fedkin.flower.choosing(app)
    """
    return _Choosing(app)


def best_of(losses: Sequence[float]) -> int:
    """Return the position of the lowest loss. One that is not a number is the worst."""
    return int(np.argsort(losses, kind="stable")[0])


class _Choosing(ClientApp):
    def __init__(self, app: ClientApp) -> None:
        super().__init__()
        self._app = app

    def __call__(self, message: Message, context: Context) -> Message:
        offered = OFFER in message.content
        reply = (self._choose if offered else self._app)(message, context)
        if reply.has_content():
            reply.content.setdefault(OFFER, ConfigRecord())
        return reply

    def _choose(self, message: Message, context: Context) -> Message:
        """Evaluate each offered model and, if the message is for training, train the best."""
        content, kind, losses = message.content, message.metadata.message_type, []
        arrays, config, key = (str(content[OFFER][x]) for x in ("arrays", "config", "loss"))
        models = [content[str(number)] for number in range(len(content.array_records))]
        message.metadata.message_type = "evaluate"
        for model in models:
            message.content = RecordDict({arrays: model, config: content[CONFIG]})
            if (reply := self._app(message, context)).has_error():
                return reply
            losses.append(loss_in(reply.content, key))
        if kind == "train":
            message.metadata.message_type = kind
            message.content = RecordDict({arrays: models[best_of(losses)], config: content[config]})
            reply = self._app(message, context)
        if reply.has_content():
            reply.content[OFFER] = ConfigRecord({"losses": losses})
        return reply
