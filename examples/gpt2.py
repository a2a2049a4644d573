"""Generates text with GPT-2, from its published weights.

    python examples/gpt2.py "The meaning of life is"
    python examples/gpt2.py --model distilbert/distilgpt2 --temperature 0 "Once upon a time"
    python examples/gpt2.py --model path/to/folder "Dear Ada,"

A model that is named is downloaded once, from huggingface.co or from $HF_ENDPOINT.
"""

import argparse
import codecs
import http.client
import itertools
import json
import math
import os
import re
import sys
import tempfile
import unicodedata
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import taper as torch
import taper.nn.functional as F
from taper import Tensor
from taper.safetensors import load_file

FILES = ("config.json", "vocab.json", "merges.txt", "model.safetensors")
# For each layer, the keys and values of the tokens so far.
Cache = dict[int, tuple[Tensor, Tensor]]


def download(url: str, target: Path) -> None:
    """Fetches a file, which appears only once it is whole."""
    with (
        urllib.request.urlopen(url, timeout=60) as reply,
        tempfile.TemporaryDirectory(dir=target.parent) as scratch,
    ):
        partial, size = Path(scratch, target.name), reply.length
        with partial.open("wb") as file:
            while piece := reply.read(1 << 24):
                file.write(piece)
                print(f"\r{target.name}: {file.tell() / 1e6:.0f} MB", end="", file=sys.stderr)
        print(file=sys.stderr)
        if size not in (None, partial.stat().st_size):
            raise OSError("the connection closed early")
        partial.replace(target)


def model_folder(model: str) -> Path:
    """The folder with a model's files: the one given, or a cache of the model with that name."""
    if Path(model).is_dir():
        return Path(model)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model):
        raise OSError(f"{model!r} is neither a folder nor a name like openai-community/gpt2")
    endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "taper", model)
    folder.mkdir(parents=True, exist_ok=True)
    for name in FILES:
        url = f"{endpoint}/{model}/resolve/main/{name}"
        try:
            if not (folder / name).exists():
                download(url, folder / name)
        except (OSError, http.client.HTTPException) as error:
            raise OSError(f"cannot download {url}: {error}") from error
    return folder


class Tokenizer:
    """Byte-pair encoding: splits text into words, and merges their bytes in a learnt order."""

    WORDS = re.compile(
        r"'s|'t|'re|'ve|'m|'ll|'d| ?[A-Za-z]+| ?\d+| ?[^\sA-Za-z\d]+|\s+(?!\S)|\s+", re.ASCII
    )
    END = "<|endoftext|>"

    def __init__(self, folder: Path) -> None:
        self.ids: dict[str, int] = json.loads((folder / "vocab.json").read_bytes())
        self.tokens = {number: token for token, number in self.ids.items()}
        merges = (folder / "merges.txt").read_text("utf-8").splitlines()
        self.ranks = {tuple(line.split()): rank for rank, line in enumerate(merges)}
        # The vocabulary spells each byte as a visible letter.
        hidden = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
        self.letters = [chr(256 + hidden.index(b) if b in hidden else b) for b in range(256)]

    @staticmethod
    def stand_in(letter: str) -> str:
        """An ASCII character of the same kind, since `re` does not know Unicode's categories."""
        kinds = {"L": "a", "N": "0", "Z": "\t"}
        kind = "Z" if letter == "\x85" else unicodedata.category(letter)[0]
        return letter if letter.isascii() else kinds.get(kind, "!")

    def merged(self, word: str) -> list[str]:
        """The tokens of one word."""
        parts = [self.letters[byte] for byte in word.encode()]
        while ranked := [
            (self.ranks[pair], i)
            for i, pair in enumerate(itertools.pairwise(parts))
            if pair in self.ranks
        ]:
            _, i = min(ranked)
            parts[i : i + 2] = [parts[i] + parts[i + 1]]
        return parts

    def encode(self, text: str) -> list[int]:
        """The numbers of a text's tokens."""
        words = self.WORDS.finditer("".join(map(self.stand_in, text)))
        return [self.ids[part] for word in words for part in self.merged(text[slice(*word.span())])]

    def decode(self, number: int) -> bytes:
        """A token's bytes, which may be only a part of a character."""
        return bytes(map(self.letters.index, self.tokens[number]))


class GPT2:
    """The network, as functions of the weights under their published names."""

    def __init__(self, folder: Path) -> None:
        self.config = json.loads((folder / "config.json").read_bytes())
        if self.config.get("model_type") != "gpt2":
            raise ValueError(f"{folder} holds a {self.config.get('model_type')} model, not GPT-2")
        stored = load_file(folder / "model.safetensors")
        self.weights = {name.removeprefix("transformer."): t.float() for name, t in stored.items()}

    def affine(self, x: Tensor, name: str) -> Tensor:
        """A linear layer. Its weight is stored as [inputs, outputs]."""
        return torch.addmm(self.weights[f"{name}.bias"], x, self.weights[f"{name}.weight"])

    def norm(self, x: Tensor, name: str) -> Tensor:
        """A layer normalisation."""
        scale, shift = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return F.layer_norm(x, scale.shape, scale, shift, self.config["layer_norm_epsilon"])

    def attend(self, x: Tensor, layer: int, cache: Cache) -> Tensor:
        """Lets each token look at itself and at those before it."""
        projected = self.affine(x, f"h.{layer}.attn.c_attn")
        query, key, value = projected.unflatten(1, (3, self.config["n_head"], -1)).permute(
            1, 2, 0, 3
        )
        if layer in cache:
            key, value = (torch.cat(pair, 1) for pair in zip(cache[layer], (key, value)))
        cache[layer] = key, value
        visible = torch.ones(len(x), key.shape[1], dtype=torch.bool).tril(key.shape[1] - len(x))
        mixed = F.scaled_dot_product_attention(query, key, value, visible)
        return self.affine(mixed.transpose(0, 1).flatten(1), f"h.{layer}.attn.c_proj")

    def logits(self, tokens: list[int], cache: Cache) -> Tensor:
        """The scores of what follows each token. The tokens come after those in the cache."""
        seen = cache[0][0].shape[1] if cache else 0
        x = (
            self.weights["wte.weight"][tokens]
            + self.weights["wpe.weight"][seen : seen + len(tokens)]
        )
        for layer in range(self.config["n_layer"]):
            x = x + self.attend(self.norm(x, f"h.{layer}.ln_1"), layer, cache)
            hidden = self.affine(self.norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
            x = x + self.affine(F.gelu(hidden, approximate="tanh"), f"h.{layer}.mlp.c_proj")
        return self.norm(x, "ln_f") @ self.weights["wte.weight"].T

    def generate(self, prompt: list[int], temperature: float, top_k: int) -> Iterator[int]:
        """Draws one token after another, until the model has no more positions."""
        room = self.config["n_positions"] - len(prompt)
        if room < 0:
            raise ValueError(f"the prompt has {-room} tokens more than the model can take")
        cache: Cache = {}
        for _ in range(room + 1):
            logits = self.logits(prompt, cache)[-1]
            scores, candidates = logits.topk(min(top_k, len(logits)))
            choice = torch.multinomial((scores / temperature).softmax(0), 1) if temperature else 0
            prompt = [int(candidates[choice])]
            yield prompt[0]


def main() -> None:
    """Prints the prompt and its continuation."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("prompt", nargs="?", default="The meaning of life is")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--tokens", type=int, default=50, help="how many to generate at most")
    parser.add_argument(
        "--temperature", type=float, default=0.8, help="0 takes the likeliest token"
    )
    parser.add_argument("--top-k", type=int, default=40, help="how many tokens to draw from")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.tokens < 0 or options.top_k < 1 or not 0 <= options.temperature < math.inf:
        parser.error("--tokens and --temperature must be at least 0, and --top-k at least 1")
    torch.manual_seed(options.seed)
    folder = model_folder(options.model)
    tokenizer, model = Tokenizer(folder), GPT2(folder)
    end = tokenizer.ids[Tokenizer.END]
    tokens = model.generate(
        tokenizer.encode(options.prompt) or [end], options.temperature, options.top_k
    )
    text = codecs.getincrementaldecoder("utf-8")(errors="replace")
    print(options.prompt, end="", flush=True)
    for token in itertools.islice(itertools.takewhile(end.__ne__, tokens), options.tokens):
        print(text.decode(tokenizer.decode(token)), end="", flush=True)
    print()


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, RuntimeError) as problem:
        sys.exit(f"gpt2: {problem}")
