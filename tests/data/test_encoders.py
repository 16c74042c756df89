import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_encoders import notes, tiny_image_model, tiny_text_model, write_images

import fedkin
from base.errors import FedkinError
from data.encoders import encoder as encoding
from data.encoders import networks
from data.encoders.encoder import Encoder
from fedkin.programs import free_port
from fedkin.runtimes.embedded import EmbeddedGrid
from server_app.run_folder.stored import Stored

from manual import blocks
from support import ROOT, as_file, command, crash, edit

# The libraries take seconds to import, which one worker can spend for all.
pytestmark = pytest.mark.xdist_group("recorded")

QUICK = {"strategy": "fedavg", "rounds": 5, "data.home": "home"}
TEXTS = ["cow hen", "cod eel ray crab reef"]


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    return tiny_text_model(tmp_path_factory.mktemp("text"))


@pytest.fixture(scope="module")
def image_model(tmp_path_factory):
    return tiny_image_model(tmp_path_factory.mktemp("image"))


@pytest.fixture(autouse=True)
def computed(monkeypatch, tmp_path):
    """Return the rows that have gone through a model."""
    rows, load = [], networks.load

    def counting(*given):
        network = load(*given)
        return lambda batch: (rows.extend(batch), network(batch))[1]

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(networks, "load", counting)
    monkeypatch.setattr(encoding, "_loaded", {})
    return rows


@pytest.fixture
def texts(text_model):
    return QUICK | as_file(notes()) | {"data.text": "note", "data.encoder": text_model}


def features(model, rows):
    encoder = Encoder(str(model), Path("cache"))
    return encoder.features(rows, encoder.located.digest)


def tokens(model, text):
    from transformers import AutoModel, AutoTokenizer

    given = AutoTokenizer.from_pretrained(model)(text, return_tensors="pt")
    return AutoModel.from_pretrained(model)(**given).last_hidden_state[0].detach().numpy()


def change(path, **entries):
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


def with_modules(model, *kinds):
    folder = Path(shutil.copytree(model, "model"))
    modules = [
        {"idx": at, "name": str(at), "path": f"{at}_module" * bool(at), "type": kind}
        for at, kind in enumerate(kinds)
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    return folder


def nodes(model, frame=None, **more):
    """Return a node with its own file for each site. It has the model under the name `tiny`."""
    configs = []
    for site, rows in (notes() if frame is None else frame).groupby("site"):
        shutil.copytree(model, f"state{site}/encoders/tiny", dirs_exist_ok=True)
        rows.drop(columns="site").to_csv(f"{site}.csv", index=False)
        own = {"site": site, "data": f"{site}.csv", "state": f"state{site}", "encoders": "tiny"}
        configs.append(own | {"rows-per-input": 0} | more)
    return EmbeddedGrid(configs)


AT_NODES = QUICK | {"data": {"path": "@nodes", "target": "y", "text": "note", "encoder": "tiny"}}


def test_a_plain_model_gets_mean_pooling_and_a_long_text_is_cut(text_model):
    expected = [tokens(text_model, text).mean(axis=0) for text in [*TEXTS, "cow " * 30]]
    np.testing.assert_allclose(features(text_model, [*TEXTS, "cow " * 999]), expected, atol=1e-5)


def test_pooling_length_and_scale_follow_the_models_own_config(text_model):
    kinds = (f"sentence_transformers.models.{x}" for x in ("Transformer", "Pooling", "Normalize"))
    (pooling := with_modules(text_model, *kinds) / "1_module").mkdir()
    first = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    (pooling / "config.json").write_text(json.dumps(first | {"word_embedding_dimension": 16}))
    Path("model/sentence_bert_config.json").write_text('{"max_seq_length": 4}')
    expected = tokens(text_model, "cod eel")[0]
    expected /= np.linalg.norm(expected)
    np.testing.assert_allclose(features("model", TEXTS)[1], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "forward"),
    [
        ("ViTModel", lambda model, x: model(x).pooler_output),
        ("ViTForImageClassification", lambda model, x: model.vit(x).last_hidden_state[:, 0]),
        ("ResNetModel", lambda model, x: model(x).last_hidden_state.mean((2, 3))),
        ("CLIPModel", lambda model, x: model.visual_projection(model.vision_model(x)[1])),
    ],
)
def test_an_image_gets_the_pooled_output_and_never_a_random_poolers(kind, forward):
    import transformers

    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    model = getattr(transformers, kind).from_pretrained(tiny_image_model("model", kind))
    x = torch.tensor(pixels / 127.5 - 1, dtype=torch.float32).permute(2, 0, 1)[None]
    np.testing.assert_allclose(features("model", [pixels]), forward(model, x).detach(), atol=1e-5)


@pytest.mark.parametrize("strategy", ["ifca", "gtv", "mixed", "oneshot"])
def test_a_strategy_gives_what_it_gives_on_the_features_as_an_array(run, texts, strategy):
    frame, same = notes(), {"strategy": strategy}
    x = features(texts["data.encoder"], list(frame["note"])).astype(float)
    np.savez("x.npz", note=x, y=list(frame["y"]), site=list(frame["site"]))
    plain = run(texts, same, {"data.path": "x.npz", "data.text": "", "data.encoder": ""})
    done = run(texts, same)
    assert done.result["data"]["columns"] == {"note": {"kind": "embedding", "inputs": 16}}
    np.testing.assert_allclose(done.encode(frame), plain.encode({"note": x}), atol=1e-5)
    np.testing.assert_allclose(
        done.probabilities(frame, "1"), plain.probabilities({"note": x}, "1"), atol=3e-3
    )


def test_text_is_clustered_with_other_columns_and_no_feature_is_named(run, texts):
    frame = notes().assign(size=np.arange(90) % 7)
    done = run(texts, as_file(frame), strategy="fmtc", fmtc={"clusters": 2})
    assert list(done.result["data"]["columns"]) == ["note", "size"]
    assert done.result["test"]["accuracy"] > 0.9
    assert "note_" not in json.dumps(done.result)


def test_an_empty_text_is_the_mean_and_other_cells_are_taken_as_written(run, texts, computed):
    done = run(texts, as_file(notes().assign(note=lambda x: x["note"].where(x.index % 9 > 0))))
    computed.clear()
    x = done.encode({"note": [" ", None, "N/A", "1,50"]})
    assert not x[:2].any()
    assert computed == ["N/A", "1,50"]


def test_whole_numbers_are_a_quantity_for_an_encoded_text_as_for_words(run, texts):
    done = run(texts, as_file(notes().assign(y=np.arange(90) % 45)))
    assert done.result["task"] == "regression"


def test_test_rows_and_held_out_sites_change_no_scale(run, texts):
    frame = notes().assign(use=np.resize(["train", "train", "test"], 90))
    done = run(texts, as_file(frame), {"data.split-column": "use", "data.test-sites": 0.3})
    (held_out,) = Stored(done.path).schema.split.held_out
    x = done.encode(frame[(frame["use"] == "train") & (frame["site"] != held_out)])
    np.testing.assert_allclose([x.mean(axis=0), x.std(axis=0) - 1], 0, atol=1e-6)


def test_each_text_is_encoded_once_and_another_model_has_its_own_cache(run, texts, computed):
    run(texts)
    assert sorted(computed) == sorted({*notes()["note"], "a"})
    computed.clear()
    run(texts, {"data.encoder": shutil.copytree(texts["data.encoder"], "moved")}, seed=1)
    assert computed == []
    run(texts, {"data.encoder": tiny_text_model("other", seed=1)})
    assert len(computed) == 91


@pytest.mark.long
def test_another_process_runs_from_the_cache_without_importing_the_libraries(run, texts):
    settings = {key: str(value) for key, value in texts.items()}
    script = f"""import sys, fedkin
print(fedkin.run({settings}, quiet=True).result["test"])
print({{"transformers", "sentence_transformers", "huggingface_hub", "torch"}} & set(sys.modules))"""
    scores = run(texts).result["test"]
    printed = command(sys.executable, "-c", script, env={"PYTHONPATH": str(ROOT)}).stdout
    assert printed.splitlines() == [str(scores), "set()"]


def test_the_cache_keeps_what_came_before_a_kill(text_model, computed):
    rows = list(notes()["note"])
    features(text_model, ["a"])
    network = next(iter(encoding._loaded.values()))
    if not (child := os.fork()):
        calls = iter([network, network, lambda _: os._exit(9)])
        encoding._loaded.update(dict.fromkeys(encoding._loaded, lambda x: next(calls)(x)))
        try:
            torch.set_num_threads(1)  # a fork has lost OpenMP's threads
            features(text_model, rows)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    computed.clear()
    np.testing.assert_allclose(features(text_model, rows), network(rows), atol=1e-5)
    assert len(computed) == 90 - 32 + 90


def test_a_damaged_cache_is_named(text_model):
    features(text_model, TEXTS)
    next(Path("cache").iterdir()).write_text("damaged" * 99)
    with pytest.raises(FedkinError, match=r"cache of features .* Delete it"):
        features(text_model, TEXTS)


def test_a_run_on_image_files_predicts_joins_and_exports(run, image_model):
    write_images("sites", size=(20, 9))
    Image.new("L", (3, 30), 90).save("sites/s0/loose.jpg")
    model = shutil.copytree(image_model, "model")
    done = run(QUICK, {"data.path": "sites", "data.target": "label", "data.encoder": model})
    new = write_images("new", 1, seed=1) / "s0"
    done.join(new, "new")
    assert done.result["sites"]["new"]["test"]["accuracy"] == 1
    pixels = np.asarray(Image.open(new / "red/red0.png"))
    np.testing.assert_allclose(done.encode(pixels[None]), done.encode(new)[[10]], atol=1e-4)
    done.export("new", "alone")
    done.personalise(new, "own", "new")
    shutil.rmtree(model)
    encoding._loaded.clear()
    assert fedkin.load("own").predict(pixels[None] // 3 * 3).tolist() == ["red"]
    assert fedkin.load("alone").predict(new).tolist() == ["blue"] * 10 + ["red"] * 10
    encoding._loaded.clear()
    with pytest.raises(FedkinError, match=r"model does not exist\. Put the run's own in"):
        fedkin.load(done.path).encode(pixels[None] // 2)
    tiny_image_model(done.path / "encoder", seed=1)
    with pytest.raises(FedkinError, match=r"have the hash \w{12}, and the run's had \w{12}"):
        fedkin.load(done.path).encode(pixels[None] // 2)
    with pytest.raises(FedkinError, match="with pixels from 0 upwards"):
        done.encode(pixels[None] - 99.0)


@pytest.mark.long
def test_the_manuals_commands(cli, text_model, image_model):
    """A folder of the same name stands in for each model on the Hub."""
    shutil.copytree(text_model, "sentence-transformers/all-MiniLM-L6-v2")
    shutil.copytree(image_model, "facebook/dinov2-small")
    Path("notes").mkdir()
    for site, rows in notes(sites=2).groupby("site"):
        rows[["note"]].to_csv(f"notes/{site}.csv", index=False)
    (write_images("photos") / "s0").rename("photos/basel")
    (write_images("new", 1, 1, labelled=False, seed=1) / "s0").rename("new_photos")
    ends = [cli(*x.split()[1:]) for x in blocks("docs/encoders.md", "bash")[0].splitlines()]
    assert not any(code for code, _ in ends)
    assert "\nred0.png,,red," in ends[-1][1]


def test_arrays_are_scaled_to_the_brightest_pixel(run, image_model, computed):
    run(QUICK, {"data.encoder": image_model, "data.sites": 2, "data.rows": 10})
    assert max(np.max(image) for image in computed) == 255  # the digits end at 16


def test_a_run_resumes_exactly_and_only_with_the_same_weights(run, texts):
    class Failing(EmbeddedGrid):
        left = 6

        def answer(self, message):
            self.left -= 1
            return super().answer(message) if self.left > 0 else crash(message, None)

    texts |= {"data.encoder": tiny_text_model("model"), "checkpoint-seconds": 0}
    whole, again = run(texts), texts | {"out": "cut", "resume": True}
    with pytest.raises(FedkinError):
        run(again, grid=Failing())
    for refusal in "cannot resume", "is another one":
        tiny_text_model("model", seed=1)
        with pytest.raises(FedkinError, match=f"{refusal}, because 'the files of data.encoder'"):
            run(again)
        tiny_text_model("model")
        resumed = run(again)
        assert resumed.result["resumed_at"] > 2
        np.testing.assert_equal(resumed.parameters("0"), whole.parameters("0"))


def test_a_name_on_the_hub_is_pinned_to_its_commit(run, texts, monkeypatch):
    asked, snapshot = [], shutil.copytree(texts["data.encoder"], "abc123")

    def download(name, revision, **_):
        asked.append((name, revision))
        return snapshot

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    done = run(texts, {"data.encoder": "lab/tiny"}).export("0")
    encoding._loaded.clear()
    assert done.predict({"note": ["reef kelp cod eel ray crab"]}).tolist() == ["sea"]
    assert asked == [("lab/tiny", None), ("lab/tiny", "abc123")]
    assert not (done.path / "encoder").exists()


def test_nodes_send_no_word_and_keep_the_features_in_their_state(run, text_model, monkeypatch):
    grid, sent = nodes(text_model), []
    answer = grid.answer
    monkeypatch.setattr(grid, "answer", lambda x: sent.append(answer(x)) or sent[-1])
    done = run(AT_NODES, grid=grid)
    assert done.result["test"]["accuracy"] > 0.9
    headers = "".join(x.content.config_records["header"]["json"] for x in sent)
    assert "farm" in headers
    assert not any(word in headers for word in ("goat", "kelp"))
    assert len([*Path().glob("state?/features/*")]) == 3
    assert not Path("home").exists()
    assert "column_survey.embed on 'note'" in Path("state0/log.txt").read_text()


def test_secure_sums_give_the_same_model(run, text_model):
    no_minimum = {"min-rows": 1}  # with one, validation rows would count for the secure scales
    plain = run(AT_NODES, grid=nodes(text_model, **no_minimum))
    secure = run(AT_NODES, grid=nodes(text_model, sums="secure", **no_minimum))
    assert secure.result["settings"]["privacy.sums"] == "secure"
    for name, values in plain.parameters("0").items():
        np.testing.assert_allclose(secure.parameters("0")[name], values, atol=1e-6)


@pytest.mark.long
def test_a_secure_sum_holds_the_features_of_enough_people(run, text_model):
    frame = notes().assign(note=lambda x: x["note"].where(x.index % 30 < 1))
    with pytest.raises(FedkinError, match="fewer than 5 people have any 'note'"):
        run(AT_NODES, grid=nodes(text_model, frame.assign(x=np.arange(90) % 7), sums="secure"))
    assert not run(AT_NODES, grid=nodes(text_model, sums="secure")).result["data"]["left_out"]


def test_the_features_of_fewer_rows_than_the_minimum_stay_at_the_site(run, text_model):
    frame = notes().assign(note=lambda x: x["note"].where(x.index % 30 < 4))
    done = run(AT_NODES, grid=nodes(text_model, frame.assign(x=np.arange(90) % 7)))
    assert "too few training rows" in done.result["data"]["left_out"]["note"]


def test_sites_whose_weights_differ_are_named(run, text_model):
    grid = nodes(text_model)
    tiny_text_model("state2/encoders/tiny", seed=1)
    with pytest.raises(FedkinError, match=r"copies of data\.encoder differ.* '0', '1'; \w+ at '2'"):
        run(AT_NODES, grid=grid)


def test_a_node_uses_only_an_encoder_that_its_owner_allows(run, text_model, computed):
    with pytest.raises(FedkinError, match="has not allowed this encoder"):
        run(AT_NODES, {"data.encoder": text_model}, grid=nodes(text_model))
    assert computed == []


def test_a_kit_checks_its_images_and_its_encoder(cli, image_model):
    cli("deploy", "init", "kits", "--host", "localhost", "--site", "s0", "--port", free_port())
    kit = Path("kits/sites/s0")
    shutil.copytree(write_images("sites", 1) / "s0", kit / "data", dirs_exist_ok=True)
    shutil.copytree(image_model, kit / "state/encoders/tiny")
    check = "deploy", "check", "--kit", kit, "data.target=label", "data.encoder=tiny"
    assert "has not allowed this encoder" in cli(*check)[1]
    edit(kit / "site.toml", "# encoders = [", 'encoders = ["tiny", ')
    digest = Encoder(str(image_model), Path()).located.digest
    assert f"the encoder's hash is {digest[:12]}" in cli(*check)[1]
    (kit / "data/red/bad.png").write_text("no image")
    assert "bad.png cannot be decoded" in cli(*check)[1]


def test_a_models_own_code_never_runs(text_model):
    model = with_modules(text_model, "own.Module")
    (model / "own.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w')")
    with pytest.raises(FedkinError, match="without code of the model's own"):
        features(model, TEXTS)
    (model / "modules.json").unlink()
    change(model / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config"})
    with pytest.raises(FedkinError, match="without code of the model's own"):
        features(model, TEXTS)
    assert not Path("ran").exists()


def test_a_config_cannot_ask_for_kernels(text_model):
    config = Path(shutil.copytree(text_model, "model"), "config.json")
    change(config, attn_implementation="flash_attention_2")
    np.testing.assert_array_equal(features("model", TEXTS), features(text_model, TEXTS))
    change(config, quantization_config={"quant_method": "mxfp4"})
    with pytest.raises(FedkinError, match="it is quantised"):
        features("model", TEXTS)


def test_weights_that_are_missing_damaged_or_pickled_are_refused(text_model):
    weights = Path(shutil.copytree(text_model, "model"), "model.safetensors")
    save_file({k: x.clone() for k, x in load_file(weights).items() if "query" not in k}, weights)
    with pytest.raises(FedkinError, match=r"lacks the weights .*query.* would be random"):
        features("model", TEXTS)
    weights.write_text("version https://git-lfs")
    with pytest.raises(FedkinError, match="The encoder 'model' cannot be used"):
        features("model", TEXTS)
    weights.rename("model/pytorch_model.bin")
    with pytest.raises(FedkinError, match=r"has no model\.safetensors"):
        features("model", TEXTS)


def test_settings_that_cannot_work_name_their_remedy(run, texts, image_model, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for more, message in [
        ({"data.text": ""}, r"nothing to encode\. Name a column of text"),
        ({"data.encoder": image_model}, "Site '0': The encoder .* takes no text"),
        ({"data.encoder": "./absent"}, "Site '0': The encoder's folder .* does not exist"),
        ({"data.encoder": "lab/absent"}, "is no folder, and the Hugging Face Hub does not give"),
        ({"privacy.epsilon": 1, "strategy": "fmtc", "fmtc.clusters": 2}, r"cannot use data\.enc"),
    ]:
        with pytest.raises(FedkinError, match=message):
            run(texts, more)
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(FedkinError, match=r"pip install '\.\[encoders\]'"):
        run(texts)


@pytest.mark.skipif("FEDKIN_ENCODER" not in os.environ, reason="set FEDKIN_ENCODER to MiniLM")
def test_a_real_model_knows_words_that_no_training_row_had():
    from sentence_transformers import SentenceTransformer

    model = os.environ["FEDKIN_ENCODER"]
    sites = {site: rows.drop(columns="site") for site, rows in notes(rows=10).groupby("site")}
    settings = {"data.text": "note", "data.target": "y", "data.encoder": model}
    done = fedkin.run(QUICK, settings, sites=sites, quiet=True)
    new = ["A tractor pulls into the cattle shed.", "Dolphins hunt mackerel off the coast."]
    assert done.predict({"note": new}, "0").tolist() == ["farm", "sea"]
    expected = SentenceTransformer(model, device="cpu").encode(new)
    np.testing.assert_allclose(features(model, new), expected, atol=1e-5)
