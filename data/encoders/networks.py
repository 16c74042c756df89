"""Loading an encoder's files as a function from texts or images to features."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeAlias

from base.arrays import Array
from base.errors import FedkinError, listing
from data.encoders.locating import Located, first_line, library

Modality: TypeAlias = Literal["text", "image"]
Network: TypeAlias = Callable[[list[Any]], Array]

_NO_CODE = {"trust_remote_code": False, "local_files_only": True}
#: A model's config could otherwise name an attention kernel, which is code from the Hub.
_PLAIN = {"use_safetensors": True, "attn_implementation": "eager", "dtype": "float32"}
_PLAIN |= {"use_kernels": False, "allow_all_kernels": False}
#: In one pass. Long texts go twice as fast one by one, and short ones together. Tuned.
_CHARACTERS = 1000
_SIGNS = {"text": ("tokenizer", "vocab"), "image": ("preprocessor_config", "processor_config")}


def load(name: str, located: Located, modality: Modality) -> Network:
    """Load an encoder. The libraries get a folder that holds only the files that were hashed."""
    if not any(path.name.startswith(_SIGNS[modality]) for path in located.files.values()):
        raise FedkinError(
            f"The encoder {name!r} takes no {modality}: it has no {_SIGNS[modality][0]}.json. "
            "Choose one that does. With data.text the text is encoded, and otherwise the images."
        )
    with _blamed_on(name), _quietly(), tempfile.TemporaryDirectory(prefix="fedkin") as folder:
        for key, path in located.files.items():
            if path.name == "config.json" and "quantization_config" in json.loads(
                path.read_bytes()
            ):
                raise ValueError("it is quantised, which takes kernels from the Hub")
            Path(folder, key).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, key).symlink_to(path.absolute())
        network = (_for_text if modality == "text" else _for_images)(folder)

    def features(rows: list[Any]) -> Array:
        with _blamed_on(name), library("torch").inference_mode():
            return network(rows)

    return features


def _for_text(folder: str) -> Network:
    """Load a text model with its own length, prompt, pooling and scale, or else mean pooling."""
    model = library("sentence_transformers").SentenceTransformer(
        folder, device="cpu", model_kwargs=dict(_PLAIN), **_NO_CODE
    )
    if (inner := model.transformers_model) is not None:  # static embeddings have none
        _whole(type(inner), folder)

    def features(texts: list[str]) -> Any:
        together = max(1, _CHARACTERS // max(map(len, texts)))
        return model.encode(texts, batch_size=together, show_progress_bar=False)

    return features


def _for_images(folder: str) -> Network:
    """Take the model's pooled output or, if it comes without a pooler, its first token.

    CLIP's pooled output is its image projection. The model's own processor resizes and crops.
    """
    transformers = library("transformers")
    # Sites must resize alike, whether or not they have torchvision.
    prepare = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", **_NO_CODE)
    model, pooled = _whole(transformers.AutoModel, folder)
    forward = getattr(model, "get_image_features", model)  # as in CLIP, which also takes text

    def features(images: list[Any]) -> Any:
        found = forward(**prepare(images, return_tensors="pt"))
        rows = found.get("pooler_output") if pooled else None
        return (found.last_hidden_state[:, 0] if rows is None else rows).flatten(1).numpy()

    return features


def _whole(kind: Any, folder: str) -> tuple[Any, bool]:
    """Return the model, and whether it has all of its weights. Only a pooler may be missing."""
    model, found = kind.from_pretrained(folder, output_loading_info=True, **_NO_CODE, **_PLAIN)
    if lacking := sorted(key for key in found["missing_keys"] if "pooler." not in key):
        raise ValueError(f"it lacks the weights {listing(lacking, 2)}, which would be random")
    return model.eval(), not found["missing_keys"]


@contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except FedkinError:
        raise
    except Exception as error:  # a model's files can be wrong in any way
        remedy = "Choose a model that transformers runs without code of the model's own."
        raise FedkinError(
            f"The encoder {name!r} cannot be used ({first_line(error)}). {remedy}"
        ) from None


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence transformers, which would show a progress bar and list the unused heads."""
    logging = library("transformers.utils.logging")
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
