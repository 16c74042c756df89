"""Small random models in folders, and texts and images that they can tell apart."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

TOPICS = {"farm": "cow hen pig goat barn hay", "sea": "cod eel ray crab reef kelp"}
COLOURS = {"blue": (20, 40, 220), "red": (220, 40, 20)}
SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}


def tiny_text_model(folder, seed=0):
    from transformers import BertConfig, BertModel, BertTokenizer

    words = " ".join(["[PAD] [UNK] [CLS] [SEP] [MASK]", *TOPICS.values()]).split()
    torch.manual_seed(seed)
    config = BertConfig(vocab_size=len(words), max_position_embeddings=32, **SIZES)
    BertModel(config).save_pretrained(folder)
    BertTokenizer(vocab={word: at for at, word in enumerate(words)}).save_pretrained(folder)
    return Path(folder).absolute()


def tiny_image_model(folder, kind="ViTModel", seed=0):
    import transformers as t

    torch.manual_seed(seed)
    vit = {"image_size": 8, "patch_size": 4, **SIZES}
    config = {
        "ViT": lambda: t.ViTConfig(**vit),
        "Res": lambda: t.ResNetConfig(embedding_size=4, hidden_sizes=[16], depths=[1]),
        "CLI": lambda: t.CLIPConfig(
            text_config=SIZES | {"vocab_size": 9}, vision_config=vit, projection_dim=16
        ),
    }[kind[:3]]()
    getattr(t, kind)(config).save_pretrained(folder)
    t.ViTImageProcessorPil(size={"height": 8, "width": 8}).save_pretrained(folder)
    return Path(folder).absolute()


def notes(sites=3, rows=30, seed=0):
    """Return rows whose `note` has the words of the topic `y`."""
    rng = np.random.default_rng(seed)
    y = np.resize(list(TOPICS), sites * rows)
    texts = [" ".join(rng.choice(TOPICS[x].split(), rng.integers(8, 14))) for x in y]
    return pd.DataFrame({"note": texts, "y": y, "site": np.repeat(range(sites), rows).astype(str)})


def write_images(folder, sites=3, each=10, size=(6, 6), labelled=True, seed=0):
    """Write `each` noisy images of each colour for each site."""
    rng = np.random.default_rng(seed)
    for site in range(sites):
        for name, colour in COLOURS.items():
            (place := Path(folder, f"s{site}", name * labelled)).mkdir(parents=True, exist_ok=True)
            for at in range(each):
                pixels = colour + rng.integers(-20, 21, (*size, 3))
                Image.fromarray(pixels.astype(np.uint8)).save(place / f"{name}{at}.png")
    return Path(folder).absolute()
