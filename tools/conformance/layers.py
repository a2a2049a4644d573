"""Compares every layer's state_dict keys, results, gradients and statistics with PyTorch's.

    python tools/conformance/layers.py --torch PYTHON

PYTHON is an interpreter that has PyTorch. It runs this script too, and answers in a file.
"""

import argparse
import importlib
import json
import pathlib
import runpy
import subprocess
import sys
import tempfile
import warnings
from typing import Any

import numpy as np

TABLE = runpy.run_path(str(pathlib.Path(__file__).parents[2] / "tests/python/nn/layer_table.py"))


def observe(lib: Any, case: Any) -> dict[str, Any]:
    """What a layer does in training, unless it draws there, and then in evaluation."""
    module, args, kwargs = case.build(lib)
    inputs = [x for x in TABLE["tensors_in"](args)[:1] if x.is_floating_point()]
    sources = [x.requires_grad_() for x in inputs] + list(module.parameters())
    seen: dict[str, Any] = {"keys": list(module.state_dict())}
    seen["parameters"] = [name for name, _ in module.named_parameters()]
    for mode in ("train", "eval"):
        before = lib.get_rng_state()
        outputs = TABLE["tensors_in"](module.train(mode == "train")(*args, **kwargs))
        if not lib.equal(before, lib.get_rng_state()):
            continue
        loss = sum(y.sin().sum() for y in outputs if y.requires_grad)
        gradients = lib.autograd.grad(loss, sources, materialize_grads=True)
        # PyTorch's CTC gradient is that of the logits, not of the log-probabilities.
        gradients = () if case.module.startswith("CTC") else gradients
        groups = {"output": outputs, "gradient": gradients, "state": module.state_dict().values()}
        for name, tensors in groups.items():
            for i, x in enumerate(tensors):
                seen[f"{mode} {name} {i}"] = [str(x.dtype).partition(".")[2], x.tolist()]
    return seen


def answers(name: str) -> list[dict[str, Any]]:
    """What a library does in each case."""
    warnings.simplefilter("ignore")
    lib, results = importlib.import_module(name), []
    for case in TABLE["CASES"]:
        try:
            results.append(observe(lib, case))
        except Exception as error:
            results.append({f"{name} raised {error!r}": None})
    return results


def differences(got: dict[str, Any], want: dict[str, Any]) -> list[str]:
    """The names of the observations that differ, or that only one library has."""

    def agree(name: str) -> bool:
        if name in ("keys", "parameters"):
            return bool(got[name] == want[name])
        (got_type, a), (want_type, b) = got[name], want[name]
        return (
            got_type == want_type and np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-7, 1e-9)
        )

    raised = [name for name in (*got, *want) if " raised " in name]
    return raised or [
        name for name in {**want, **got} if name not in got or name not in want or not agree(name)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    group = parser.add_mutually_exclusive_group(required=True)
    group.add_argument("--torch", help="an interpreter that has PyTorch")
    group.add_argument("--record", type=pathlib.Path, help="write PyTorch's answers to this file")
    options = parser.parse_args()
    if options.record:
        options.record.write_text(json.dumps(answers("torch")))
        return
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "answers.json")
        subprocess.run([options.torch, __file__, "--record", str(path)], check=True)
        wanted = json.loads(path.read_text())
    faults = list(map(differences, answers("taper"), wanted))
    for case, names in zip(TABLE["CASES"], faults):
        if names:
            print(f"{case.module}({case.arguments}): {', '.join(names)}")
    print(f"{faults.count([])} of {len(faults)} uses of layers agree with PyTorch")
    sys.exit(any(faults))


if __name__ == "__main__":
    main()
