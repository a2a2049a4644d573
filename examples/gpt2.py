"""Generates text with GPT-2, from its published weights.

    python examples/gpt2.py "The meaning of life is"
    python examples/gpt2.py --model distilbert/distilgpt2 --temperature 0 "Once upon a time"
    python examples/gpt2.py --model path/to/folder "Dear Ada,"

It needs `pip install huggingface_hub tokenizers`. A model that is named is downloaded once, into
Hugging Face's cache. A folder is one that transformers saved.
"""

import argparse
import functools
import itertools
import json
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tokenizers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

import taper as torch
import taper.nn.functional as F
from taper import Tensor

# The settings that change the network, and their values where config.json has none.
DEFAULTS = {
    "n_layer": 12,
    "n_head": 12,
    "activation_function": "gelu_new",
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}
SYNONYMS = {"num_hidden_layers": "n_layer", "num_attention_heads": "n_head"}
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    **dict.fromkeys(
        ("gelu_new", "gelu_fast", "gelu_pytorch_tanh"),
        functools.partial(F.gelu, approximate="tanh"),
    ),
    "gelu": F.gelu,
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "relu": F.relu,
    "relu2": lambda x: F.relu(x).square(),
    "silu": F.silu,
    "swish": F.silu,
    "tanh": torch.tanh,
}
END = "<|endoftext|>"
# For each layer, the keys and values of the tokens so far.
Cache = dict[int, tuple[Tensor, Tensor]]


def need(model: str, name: str) -> Path:
    """One of the files of a folder, or of a named model."""
    if Path(model).is_dir():
        return Path(model, name).resolve(strict=True)
    return Path(hf_hub_download(model, name))


def find(model: str, name: str) -> Path | None:
    """A file that the model may lack."""
    try:
        return need(model, name)
    except (FileNotFoundError, EntryNotFoundError):
        return None


def load_tokenizer(model: str) -> Any:
    """From tokenizer.json, or from the two files that came before it."""
    if path := find(model, "tokenizer.json"):
        description = json.loads(path.read_bytes())
    else:
        vocab = json.loads(need(model, "vocab.json").read_bytes())
        lines = need(model, "merges.txt").read_text("utf-8-sig").splitlines()
        merges = [line for line in lines if line and not line.startswith("#version")]
        by_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
        description = {"version": "1.0", "pre_tokenizer": by_bytes, "decoder": by_bytes}
        description["model"] = {"type": "BPE", "vocab": vocab, "merges": merges}
    # The file keeps whatever padding and truncation were last used for training.
    description |= {"padding": None, "truncation": None}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(description))
    if END in description["model"]["vocab"]:
        tokenizer.add_special_tokens([END])
    # Before its version 1, the package has no such step.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def load_weights(model: str) -> dict[str, Tensor]:
    """From one file or from several, in either format that transformers writes."""
    for name in ("model.safetensors", "pytorch_model.bin"):
        if path := find(model, name):
            return torch.load(path)
        if index := find(model, f"{name}.index.json"):
            shards = set(json.loads(index.read_bytes())["weight_map"].values())
            return {k: v for shard in shards for k, v in torch.load(need(model, shard)).items()}
    raise OSError(f"{model!r} has neither model.safetensors nor pytorch_model.bin")


class GPT2:
    """The network, as functions of the weights under their published names."""

    def __init__(self, model: str) -> None:
        given = json.loads(need(model, "config.json").read_bytes())
        self.config = (
            DEFAULTS | given | {new: given[k] for k, new in SYNONYMS.items() if k in given}
        )
        if given.get("model_type") != "gpt2":
            raise ValueError(f"{model} holds a {given.get('model_type')} model, not GPT-2")
        if given.get("quantization_config"):
            raise ValueError(f"{model} has quantised weights, and this needs plain ones")
        if (activation := self.config["activation_function"]) not in ACTIVATIONS:
            raise ValueError(f"needs an activation among {list(ACTIVATIONS)}, got {activation!r}")
        self.activation = ACTIVATIONS[activation]
        stored = load_weights(model)
        self.weights = {name.removeprefix("transformer."): t.float() for name, t in stored.items()}
        if self.config["tie_word_embeddings"]:
            # A file has either name of the one tensor.
            for name, other in itertools.permutations(["wte.weight", "lm_head.weight"]):
                if other in self.weights:
                    self.weights.setdefault(name, self.weights[other])
        last = f"h.{self.config['n_layer'] - 1}.ln_1.weight"
        if missing := {"wte.weight", "wpe.weight", "lm_head.weight", last} - self.weights.keys():
            raise ValueError(f"{model} lacks the weights {sorted(missing)}")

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
        # A pruned layer has fewer heads, of the same width.
        width = x.shape[1] // self.config["n_head"]
        query, key, value = projected.unflatten(1, (3, -1, width)).permute(1, 2, 0, 3)
        scale = width**-0.5 if self.config["scale_attn_weights"] else 1.0
        if self.config["scale_attn_by_inverse_layer_idx"]:
            scale /= layer + 1
        if layer in cache:
            key, value = (torch.cat(pair, 1) for pair in zip(cache[layer], (key, value)))
        cache[layer] = key, value
        new, seen = x.shape[0], key.shape[1]
        visible = torch.ones(new, seen, dtype=torch.bool).tril(seen - new)
        mixed = F.scaled_dot_product_attention(query, key, value, visible, scale=scale)
        return self.affine(mixed.transpose(0, 1).flatten(1), f"h.{layer}.attn.c_proj")

    def logits(self, tokens: list[int], cache: Cache) -> Tensor:
        """The scores of what follows each token. The tokens come after those in the cache."""
        seen = cache[0][0].shape[1] if cache else 0
        x = self.weights["wte.weight"][tokens]
        x = x + self.weights["wpe.weight"][seen : seen + x.shape[0]]
        for layer in range(self.config["n_layer"]):
            x = x + self.attend(self.norm(x, f"h.{layer}.ln_1"), layer, cache)
            hidden = self.affine(self.norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
            x = x + self.affine(self.activation(hidden), f"h.{layer}.mlp.c_proj")
        return self.norm(x, "ln_f") @ self.weights["lm_head.weight"].T

    def generate(self, prompt: list[int], temperature: float, top_k: int) -> Iterator[int]:
        """Draws one token after another, until the model has no more positions."""
        room = len(self.weights["wpe.weight"]) - len(prompt)
        if room < 0:
            raise ValueError(f"the prompt has {-room} tokens more than the model can take")
        cache: Cache = {}
        for _ in range(room + 1):
            logits = self.logits(prompt, cache)[-1]
            scores, candidates = logits.topk(min(top_k, len(logits)))
            choice = torch.multinomial((scores / temperature).softmax(0), 1) if temperature else 0
            prompt = [int(candidates[choice])]
            yield prompt[0]


def end_tokens(model: GPT2, tokenizer: Any) -> list[int]:
    """The tokens that end a text."""
    given = model.config.get("eos_token_id")
    ends = [*(given if isinstance(given, list) else [given]), tokenizer.token_to_id(END)]
    # config.json often keeps the published model's number, which a smaller vocabulary lacks.
    return [end for end in ends if end is not None and end < tokenizer.get_vocab_size()]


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
    model, tokenizer = GPT2(options.model), load_tokenizer(options.model)
    ends = end_tokens(model, tokenizer)
    prompt = tokenizer.encode(options.prompt).ids or ends[:1]
    if not prompt:
        raise ValueError("this model has no token to start from, and so it needs a prompt")
    tokens = model.generate(prompt, options.temperature, options.top_k)
    print(options.prompt, end="", flush=True)
    waiting: list[int] = []
    for token in itertools.islice(tokens, options.tokens):
        if token in ends:
            break
        waiting.append(token)
        # A token may hold only a part of a character.
        if not (text := tokenizer.decode(waiting)).endswith("\ufffd"):
            print(text, end="", flush=True)
            waiting.clear()
    print(tokenizer.decode(waiting))


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, RuntimeError) as problem:
        sys.exit(f"gpt2: {problem}")
