"""Modules and other objects in checkpoints, and the cache of downloads."""

import argparse
import dataclasses
import enum
import functools
import hashlib
import io
import sys

import pytest

import taper
from taper import hub, nn
from taper.serialization import Record, safe_globals

calls = []


class Watched(nn.Module):
    def __new__(cls):
        calls.append("new")
        return super().__new__(cls)

    def __setstate__(self, state):
        calls.append("setstate")


class Finalised(nn.Module):
    def __del__(self):
        calls.append("del")


@dataclasses.dataclass(slots=True)
class Settings:
    width: int
    colour: object


class Colour(enum.Enum):
    RED = 1


def saved(obj):
    taper.save(obj, file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def test_a_module_comes_back_with_its_ties_and_its_behaviour():
    layer = nn.TransformerEncoderLayer(4, 2, 4, dropout=0.0, activation="gelu")
    model = nn.Sequential(layer, nn.LSTM(4, 4), layer).eval()
    model.options = argparse.Namespace(rate=0.5, owner=(model,))
    twin, x = taper.load(saved(model)), taper.randn(3, 1, 4)
    assert type(twin) is nn.Sequential and twin[0] is twin[2] and not twin.training
    assert twin.options.rate == 0.5 and twin.options.owner[0] is twin
    assert twin[:2](x)[0].equal(model[:2](x)[0]) and twin[0].linear1.weight.requires_grad


def test_loading_calls_and_imports_nothing():
    files = [saved(kind()) for kind in (Watched, Finalised)]
    files.append(saved([Record("tabnanny.NannyNag", ()), Record("os.system")]))
    calls.clear()
    watched, finalised, records = (taper.load(file, weights_only=False) for file in files)
    assert type(watched) is Watched and {type(x) for x in (finalised, *records)} == {Record}
    assert not calls and "tabnanny" not in sys.modules


def test_a_file_cannot_refer_to_what_would_do_more_than_compute():
    names = "taper._C._internal._replace_file", "taper.set_num_threads", f"{__name__}.Watched"
    assert {type(each) for each in taper.load(saved([*map(Record, names)]))} == {Record}


def test_other_objects_need_safe_globals():
    settings = Settings(3, Colour.RED)
    with safe_globals([Settings, Colour]):
        assert taper.load(saved(settings)) == settings
    record = taper.load(saved(settings))
    assert isinstance(record, Record) and record.width == 3


def test_a_function_comes_back_only_if_it_is_an_operator_or_is_listed():
    parts = [functools.partial(taper.clamp, max=1), functools.partial(saved, 1)]
    clamp, inert = taper.load(saved(parts))
    assert clamp(taper.tensor(5)) == 1
    assert isinstance(inert, Record)
    with safe_globals([saved]):
        assert taper.load(taper.load(saved(parts))[1]()) == 1


def test_distributions_and_constraints_come_back():
    kinds = taper.distributions
    family, real, x = kinds.LogNormal(1.0, 2.0), kinds.constraints.real, taper.ones(1)
    twin, same = taper.load(saved([family, real]))
    assert twin.log_prob(x) == family.log_prob(x) and same is real


def test_what_could_not_be_rebuilt_is_refused():
    layer = nn.Linear(1, 1)
    layer.activation = lambda x: x
    for obj in (layer, nn.utils.parametrizations.weight_norm(nn.Linear(1, 1)), object()):
        with pytest.raises(TypeError, match="save: obj"):
            saved(obj)


def test_the_hub_downloads_once_and_keeps_nothing_that_fails_its_hash(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    data = saved({"w": taper.ones(1)}).getvalue()
    good, bad = (tmp_path / f"net-{d}.pth" for d in (hashlib.sha256(data).hexdigest()[:8], "00"))
    good.write_bytes(data), bad.write_bytes(data)
    with pytest.raises(RuntimeError, match="hash"):
        hub.load_state_dict_from_url(bad.as_uri(), check_hash=True, progress=False)
    hub.load_state_dict_from_url(good.as_uri(), check_hash=True)
    good.unlink()
    assert hub.load_state_dict_from_url(good.as_uri())["w"] == 1
    assert [path.name for path in tmp_path.glob("home/hub/checkpoints/*")] == [good.name]
