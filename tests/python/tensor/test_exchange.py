import array
import copy
import pickle

import numpy as np
import pytest

import taper
from taper.utils.dlpack import to_dlpack

COPIERS = [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]


class Tagged(taper.Tensor):
    pass


@pytest.mark.parametrize("duplicate", COPIERS)
def test_copies_keep_class_attributes_layout_and_sharing(duplicate):
    base = taper.arange(6.0).reshape(2, 3)
    tagged = taper.Tensor._make_subclass(Tagged, base.t(), True)
    tagged.note = [1]
    whole, row, other = duplicate([base, base[1], tagged])
    whole += 1
    assert row.tolist() == [4, 5, 6] and base[1].tolist() == [3, 4, 5]
    assert type(other) is Tagged and other.requires_grad and other.is_leaf
    assert other.stride() == (1, 3) and other.note == [1] and other.note is not tagged.note


@pytest.mark.parametrize("duplicate", COPIERS)
@pytest.mark.parametrize("device", ["cpu", "meta", "lazy"])
@pytest.mark.parametrize("shape", [(), (0, 2), (3,)])
def test_copies_on_each_device(duplicate, device, shape):
    x = taper.ones(shape, dtype=taper.bfloat16, device=device)
    assert repr(duplicate(x)) == repr(x)


def test_deepcopy_takes_the_gradient_and_refuses_a_history():
    x = taper.ones(2, requires_grad=True)
    x.sum().backward()
    assert copy.deepcopy(x).grad.tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="leaf"):
        copy.deepcopy(x * 2)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "float64", "complex64"])
def test_dlpack_shares_memory_both_ways(dtype):
    source = np.zeros((3, 4), dtype)[:, ::2].T
    tensor = taper.from_dlpack(source)
    back = np.from_dlpack(tensor)
    back[0, 1] = 1
    assert tensor.dtype is getattr(taper, dtype) and source[0, 1] == tensor[0, 1].item() == 1


def test_a_capsule_outlives_its_tensor_and_is_used_once():
    capsule = to_dlpack(taper.ones(2, dtype=taper.bfloat16))
    assert taper.from_dlpack(capsule).tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="not been used"):
        taper.from_dlpack(capsule)
    with pytest.raises(BufferError, match="requires grad"):
        taper.ones(1, requires_grad=True).__dlpack__()


def test_read_only_memory_is_never_written():
    source = np.zeros(2)
    source.flags.writeable = False
    for tensor in (taper.from_numpy(source), taper.frombuffer(source, dtype=taper.float64)):
        tensor += 1
    assert not source.any()


def test_frombuffer_and_asarray():
    source = array.array("i", [1, 2, 3])
    taper.frombuffer(source, dtype=taper.int32, offset=4, count=1).zero_()
    taper.asarray(source, dtype=taper.int32, copy=True).zero_()
    assert source.tolist() == [1, 0, 3]
    for options in ({"offset": 1}, {"count": 4}, {"offset": 2, "count": 1}):
        with pytest.raises(ValueError, match="frombuffer"):
            taper.frombuffer(source, dtype=taper.int32, **options)
    with pytest.raises(ValueError, match="copy"):
        taper.asarray(np.zeros(2), dtype=taper.float32, copy=False)
    assert taper.asarray([1, 2]).dtype is taper.int64


@pytest.mark.parametrize("name", ["float16", "float32", "float64"])
def test_limits_are_those_of_numpy(name):
    ours, theirs = taper.finfo(getattr(taper, name)), np.finfo(name)
    for field in ("bits", "eps", "max", "min", "tiny"):
        assert getattr(ours, field) == getattr(theirs, field)
    assert (taper.iinfo(taper.int8).min, taper.iinfo(taper.uint8).max) == (-128, 255)


def test_classes_named_after_dtypes():
    x = taper.LongTensor([1, 2])
    assert isinstance(x, taper.LongTensor) and not isinstance(x, taper.FloatTensor)
    assert x.type() == "taper.LongTensor" and x.type(taper.DoubleTensor).dtype is taper.float64
    assert taper.FloatTensor(2, 3).shape == (2, 3) and x.new([5]).tolist() == [5]
