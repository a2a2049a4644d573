"""The GPT-2 example, on a tiny model that a local server offers."""

import functools
import http.server
import importlib.util
import json
import pathlib
import sys
import threading

import pytest

import taper
from taper.safetensors import save_file
from taper.testing import assert_close

spec = importlib.util.spec_from_file_location(
    "gpt2", pathlib.Path(__file__).parents[2] / "examples/gpt2.py"
)
gpt2 = importlib.util.module_from_spec(spec)
spec.loader.exec_module(gpt2)

LETTERS = [*map(chr, range(33, 127)), *map(chr, range(161, 173)), *map(chr, range(174, 324))]
MERGES = ["l l", "h e", "he ll", "Ġ hell", "2 '"]


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "hub/some/model/resolve/main"
    folder.mkdir(parents=True)
    tokens = [*LETTERS, *(merge.replace(" ", "") for merge in MERGES), "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *MERGES]), "utf-8")
    config = {
        "model_type": "gpt2",
        "n_layer": 1,
        "n_head": 2,
        "n_positions": 9,
        "layer_norm_epsilon": 1e-5,
    }
    (folder / "config.json").write_text(json.dumps(config))
    shapes = {
        "wte": (len(tokens), 4),
        "wpe": (9, 4),
        "ln_f": (4,),
        "h.0.ln_1": (4,),
        "h.0.ln_2": (4,),
    }
    shapes |= {
        "h.0.attn.c_attn": (4, 12),
        "h.0.attn.c_proj": (4, 4),
        "h.0.mlp.c_fc": (4, 8),
        "h.0.mlp.c_proj": (8, 4),
    }
    taper.manual_seed(0)
    weights = {f"{name}.weight": taper.randn(shape) for name, shape in shapes.items()}
    weights |= {f"{name}.bias": taper.randn(shape[-1]) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    return folder


def test_tokens_follow_the_merges_within_words(folder):
    tokenizer = gpt2.Tokenizer(folder)
    assert [tokenizer.tokens[i] for i in tokenizer.encode("hello hell2's")] == [
        "hell",
        "o",
        "Ġhell",
        "2",
        "'",
        "s",
    ]
    text = " naïve\t 字²\u00a0🙂\n\n"
    assert b"".join(map(tokenizer.decode, tokenizer.encode(text))).decode() == text


def test_the_cache_changes_no_logit(folder):
    model, cache = gpt2.GPT2(folder), {}
    in_parts = [model.logits(part, cache) for part in ([5, 6], [7], [8, 9])]
    assert_close(taper.cat(in_parts), model.logits([5, 6, 7, 8, 9], {}), rtol=1e-4, atol=1e-4)
    assert len(list(model.generate([5, 6], 1.0, 5))) == 8


def test_a_named_model_is_downloaded_once(folder, tmp_path, monkeypatch, capsys):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "hub")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(sys, "argv", ["gpt2", "--model", "some/model", "hello"])
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        gpt2.main()
        with pytest.raises(OSError, match="cannot download.*404"):
            gpt2.model_folder("some/other")
        server.shutdown()
    first = capsys.readouterr().out
    gpt2.main()
    assert first.startswith("hello") and capsys.readouterr().out == first
