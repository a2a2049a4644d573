import importlib
import pathlib
import re
import runpy
import sys

import pytest

import taper

EXAMPLES = pathlib.Path(__file__).resolve().parents[3] / "examples"


@pytest.mark.parametrize(("name", "uploads"), [("fashion_mnist", 0), ("cnn", 2)])
def test_it_trains_as_on_the_cpu_and_a_step_moves_only_its_batch(
    name, uploads, monkeypatch, capsys, tmp_path
):
    monkeypatch.syspath_prepend(EXAMPLES)
    common, seen, accuracies = importlib.import_module("common"), [], []

    def note(*_):
        seen.append((taper.xla.statistics(), taper.xla.compile_count()))

    def stop(model, options, report=common.report_accuracy):
        report(model, options)
        raise SystemExit

    monkeypatch.setattr(common, "show_progress", note)
    monkeypatch.setattr(common, "report_accuracy", stop)
    for device in ("cpu", "xla"):
        monkeypatch.setattr(
            sys, "argv", [name, "--quick", f"--device={device}", f"--out={tmp_path}"]
        )
        with pytest.raises(SystemExit):
            runpy.run_path(str(EXAMPLES / f"{name}.py"))
        accuracies.append(float(re.search(r"accuracy (.*)%", capsys.readouterr().out)[1]))
    assert accuracies[1] == pytest.approx(accuracies[0], abs=1) and accuracies[0] > 70
    (before, compiled), (after, compiled_at_last) = seen[-11], seen[-1]
    assert after.uploads - before.uploads == 10 * uploads and after.downloads == before.downloads
    assert compiled == compiled_at_last and after.round_trips == before.round_trips
