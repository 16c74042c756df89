"""From whatever a module returns to the logits or values that a loss takes."""

from collections.abc import Iterator, Mapping

import torch

from base.errors import FedkinError
from models.torch.blueprint import Activation

#: An entry so named is the prediction, as in Hugging Face's and torchvision's models.
_NAMES = "logits", "logit", "out", "output", "prediction", "pred"
_FLOAT = torch.finfo(torch.float32)


def prediction(returned: object, rows: int, outputs: int, source: str) -> torch.Tensor:
    """Return the first tensor with `outputs` numbers a row. Two classes may have one."""
    tensors = [*_tensors(returned)]
    for columns in (2, 1) if outputs == 2 else (outputs,):
        for tensor in tensors:
            if tensor.is_floating_point() and _squeezed(tensor.shape) == _squeezed((rows, columns)):
                return tensor.reshape(rows, columns)
    found = [f"{tuple(x.shape)}{'' if x.is_floating_point() else ' of integers'}" for x in tensors]
    raise FedkinError(
        f"For {rows} rows, {source} returns {' and '.join(found[:6]) or type(returned).__name__}, "
        f"not a tensor of floats of the shape {(rows, outputs)}. Give its last layer `outputs` "
        "units, and return what that gives."
    )


def to_logits(outputs: torch.Tensor, activation: Activation, columns: int) -> torch.Tensor:
    """Undo a last activation. One logit is the second class's, against 0 for the first.

    As in torch, a probability that has rounded to 0 or 1 has no gradient.
    """
    if activation == "softmax":
        outputs = outputs.clamp_min(_FLOAT.tiny).log()
    elif activation == "sigmoid":
        outputs = outputs.clamp(_FLOAT.tiny, 1 - _FLOAT.eps / 2)
        outputs = outputs.log() - (-outputs).log1p()
    return torch.nn.functional.pad(outputs, (1, 0)) if outputs.shape[1] < columns else outputs


def _tensors(returned: object) -> Iterator[torch.Tensor]:
    """Yield the tensors in a module's result. Of named entries, prefer the prediction."""
    if isinstance(returned, torch.Tensor):
        yield returned
    elif named := _entries(returned):
        chosen = [named[name] for name in _NAMES if named.get(name) is not None]
        yield from _tensors(chosen[:1] or [*named.values()])
    elif isinstance(returned, tuple | list):
        for item in returned:
            yield from _tensors(item)


def _entries(returned: object) -> Mapping[str, object]:
    """Return the named entries of a mapping, a named tuple, a dataclass or another object."""
    if isinstance(returned, Mapping):
        return returned
    names = getattr(returned, "_fields", ()) or getattr(returned, "__dataclass_fields__", ())
    return {name: getattr(returned, name) for name in (*names, *_NAMES) if hasattr(returned, name)}


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    """Drop the axes of length 1, as a user's `squeeze()` does even to that of a single row."""
    return [length for length in shape if length != 1]
