"""Trains a small Llama, generates with it, and saves and loads it and a BERT."""

import tempfile
from typing import Any

import torch
from common import filled, normal, report, train
from transformers import AutoModel, BertConfig, BertModel, LlamaConfig, LlamaForCausalLM


def job() -> dict[str, Any]:
    sizes = {"vocab_size": 500, "hidden_size": 128, "intermediate_size": 256}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4}
    model = filled(LlamaForCausalLM(LlamaConfig(**sizes, num_key_value_heads=2)))
    tokens = (normal(4, 32).sigmoid() * 499).long()
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    loss = train(optimizer, lambda: model(tokens, labels=tokens).loss, 20)
    text = model.eval().generate(tokens[:1], max_new_tokens=40, do_sample=False, pad_token_id=0)
    with tempfile.TemporaryDirectory() as folder:
        filled(BertModel(BertConfig(**sizes))).save_pretrained(folder)
        states = AutoModel.from_pretrained(folder)(tokens).last_hidden_state
    return {"loss": loss, "text": text.flip(1), "states": states}


report(job)
