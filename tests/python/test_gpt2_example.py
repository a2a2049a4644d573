"""The GPT-2 example, on a tiny model that a local server offers."""

import hashlib
import http.server
import importlib.util
import json
import os
import pathlib
import subprocess
import sys
import threading

import numpy as np
import pytest

import taper
from taper.safetensors import load_file, save_file
from taper.testing import assert_close

spec = importlib.util.spec_from_file_location(
    "gpt2", pathlib.Path(__file__).parents[2] / "examples/gpt2.py"
)
gpt2 = importlib.util.module_from_spec(spec)
spec.loader.exec_module(gpt2)

LETTERS = [*map(chr, range(33, 127)), *map(chr, range(161, 173)), *map(chr, range(174, 324))]
MERGES = ["l l", "h e", "he ll", "Ġ hell", "2 '"]


def configure(folder, **settings):
    config = {"model_type": "gpt2", "n_layer": 2, "n_head": 2, "eos_token_id": 50256}
    (folder / "config.json").write_text(json.dumps(config | settings))


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    tokens = [*LETTERS, *(merge.replace(" ", "") for merge in MERGES), "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *MERGES]), "utf-8")
    configure(folder)
    shapes = {"wte": (len(tokens), 4), "wpe": (9, 4), "ln_f": (4,)}
    layer = {"ln_1": (4,), "attn.c_attn": (4, 12), "attn.c_proj": (4, 4)}
    layer |= {"ln_2": (4,), "mlp.c_fc": (4, 8), "mlp.c_proj": (8, 4)}
    shapes |= {f"h.{i}.{name}": shape for i in range(2) for name, shape in layer.items()}
    taper.manual_seed(0)
    weights = {f"{name}.weight": taper.randn(shape) for name, shape in shapes.items()}
    weights |= {f"{name}.bias": taper.randn(shape[-1]) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    return folder


def test_either_form_of_the_tokeniser(folder):
    old = gpt2.load_tokenizer(str(folder))
    tokens = map(old.id_to_token, old.encode("hello hell2's").ids)
    assert list(tokens) == ["hell", "o", "Ġhell", "2", "'", "s"]
    expected = old.encode(text := " naïve\t 字²\u00a0🙂\n\n<|endoftext|>").ids
    # transformers 5 saves only this file.
    by_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    model = {"type": "BPE", "vocab": old.get_vocab(), "merges": [pair.split() for pair in MERGES]}
    limit = {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0}
    saved = {"model": model, "pre_tokenizer": by_bytes, "decoder": by_bytes, "truncation": limit}
    (folder / "tokenizer.json").write_text(json.dumps({"version": "1.0", **saved}))
    (folder / "vocab.json").unlink()
    new = gpt2.load_tokenizer(str(folder))
    assert new.encode(text).ids == expected and new.decode(expected, False) == text


def reference(weights, tokens, activation, scales, head):
    """The network in NumPy, one head at a time."""
    w = {name: tensor.double().numpy() for name, tensor in weights.items()}

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def affine(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][tokens] + w["wpe.weight"][: len(tokens)]
    for i, scale in enumerate(scales):
        parts, heads = np.split(affine(norm(x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn"), 6, 1), []
        for query, key, value in (parts[0::2], parts[1::2]):
            odds = np.tril(np.exp(query @ key.T * scale))
            heads.append(odds / odds.sum(1, keepdims=True) @ value)
        x = x + affine(np.hstack(heads), f"h.{i}.attn.c_proj")
        hidden = activation(affine(norm(x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc"))
        x = x + affine(hidden, f"h.{i}.mlp.c_proj")
    return norm(x, "ln_f") @ w[head].T


def gelu(x):
    return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


@pytest.mark.parametrize(
    ("settings", "activation", "scales"),
    [
        ({}, gelu, [0.5**0.5] * 2),
        ({"activation_function": "relu", "scale_attn_weights": False}, lambda x: x.clip(0), [1, 1]),
        ({"scale_attn_by_inverse_layer_idx": True}, gelu, [0.5**0.5, 0.5**1.5]),
        ({"tie_word_embeddings": False, "num_hidden_layers": 1}, gelu, [0.5**0.5]),
    ],
)
def test_settings_change_the_network(folder, settings, activation, scales):
    configure(folder, **settings)
    weights, head = load_file(folder / "model.safetensors"), "wte.weight"
    if "tie_word_embeddings" in settings:
        weights[head := "lm_head.weight"] = weights["wte.weight"].cos()
    shards = {name: f"{i % 2}.safetensors" for i, name in enumerate(weights)}
    for shard in set(shards.values()):
        save_file({k: v for k, v in weights.items() if shards[k] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (folder / "model.safetensors").unlink()
    expected = reference(weights, [5, 6, 7], activation, scales, head)
    logits = gpt2.GPT2(str(folder)).logits([5, 6, 7], {})
    np.testing.assert_allclose(logits.numpy(), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"activation_function": "xielu"}, "xielu"),
        ({"tie_word_embeddings": False}, "lacks.*lm_head"),
        ({"n_layer": 3}, "lacks.*h.2"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"model_type": "bert"}, "not GPT-2"),
    ],
)
def test_a_network_that_it_cannot_run_is_refused(folder, settings, message):
    configure(folder, **settings)
    with pytest.raises(ValueError, match=message):
        gpt2.GPT2(str(folder))


def test_the_cache_changes_no_logit(folder):
    model, cache = gpt2.GPT2(str(folder)), {}
    in_parts = [model.logits(part, cache) for part in ([5, 6], [7], [8, 9])]
    assert_close(taper.cat(in_parts), model.logits([5, 6, 7, 8, 9], {}), rtol=1e-4, atol=1e-4)
    assert len(list(model.generate([5, 6], 1.0, 5))) == 8


def test_a_named_model_is_downloaded_once(folder, tmp_path):
    downloads = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = folder / self.path.rpartition("/")[2]
            exists = self.path.startswith("/some/model/resolve/") and path.exists()
            self.send_response(200 if exists else 404)
            self.send_header("X-Repo-Commit", "1" * 40)
            if exists:
                self.send_header("ETag", hashlib.sha256(path.read_bytes()).hexdigest())
            else:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("Content-Length", path.stat().st_size if exists else 0)
            self.end_headers()
            return path if exists else None

        def do_GET(self):
            if path := self.do_HEAD():
                downloads.append(path.name)
                self.wfile.write(path.read_bytes())

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        settings = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        settings |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "no_proxy": "127.0.0.1",
        }
        settings |= {"HF_HOME": str(tmp_path / "cache"), "HF_HUB_DISABLE_TELEMETRY": "1"}
        first, second, other = (
            subprocess.run(
                [sys.executable, spec.origin, "--model", name, "hello"],
                env=settings,
                capture_output=True,
                text=True,
            )
            for name in ("some/model", "some/model", "some/other")
        )
        server.shutdown()
    assert first.stdout.startswith("hello") and first.stdout == second.stdout, first.stderr
    assert sorted(downloads) == sorted(os.listdir(folder))
    assert other.returncode == 1 and "404" in other.stderr and "Traceback" not in other.stderr
