"""DLPack's options, as the array API standard defines them."""

import ctypes

import numpy as np
import pytest

import taper

IS_COPIED = 2
needs_options = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="NumPy has DLPack 1 from version 2.1"
)


def flags_of(capsule):
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return ctypes.c_uint64.from_address(address + 24).value


class Producer:
    """Notes what it is asked, and may pretend to be on a GPU."""

    def __init__(self, is_remote=False):
        self.array, self.is_remote = np.arange(3.0), is_remote

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if self.is_remote and (dl_device != (1, 0) or copy is False):
            raise BufferError("on a GPU")
        self.given = taper.from_numpy(self.array.copy() if copy or self.is_remote else self.array)
        return taper._C._internal._to_dlpack(self.given, True, bool(copy or self.is_remote))


class OldProducer:
    def __init__(self):
        self.array = np.arange(3.0)

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def test_a_copy_says_that_it_is_one():
    x, backwards = taper.ones(3), taper.from_numpy(np.ones(3)[::-1])
    cases = [(x, None, 0), (x, False, 0), (x, True, IS_COPIED), (x.to("lazy"), None, IS_COPIED)]
    for tensor, copy, flags in [*cases, (backwards, None, IS_COPIED), (backwards, False, 0)]:
        assert flags_of(tensor.__dlpack__(max_version=(1, 0), dl_device=(1, 0), copy=copy)) == flags


@needs_options
def test_a_tensor_on_another_device_is_copied_only_when_the_cpu_is_asked_for():
    x = taper.ones(2, device="lazy")
    assert x.__dlpack_device__()[0] != 1 and np.from_dlpack(x, device="cpu").tolist() == [1, 1]
    for options in ({}, {"device": "cpu", "copy": False}):
        with pytest.raises(BufferError):
            np.from_dlpack(x, **options)
    with pytest.raises(BufferError, match="only CPU memory"):
        taper.ones(1).__dlpack__(dl_device=(2, 0))


@pytest.mark.parametrize("make", [Producer, OldProducer])
@pytest.mark.parametrize("copy", [None, False, True])
def test_memory_is_shared_unless_a_copy_is_asked_for(make, copy):
    producer = make()
    tensor = taper.from_dlpack(producer, copy=copy)
    assert (tensor.data_ptr() != producer.array.ctypes.data) == bool(copy)
    assert make is OldProducer or tensor.data_ptr() == producer.given.data_ptr()


def test_the_producer_moves_its_memory_to_the_cpu():
    remote = Producer(is_remote=True)
    for device in ("cpu", "lazy"):
        tensor = taper.from_dlpack(remote, device=device)
        assert tensor.tolist() == [0, 1, 2] and tensor.device.type == device
    for options in ({}, {"device": "cpu", "copy": False}, {"device": "lazy", "copy": False}):
        with pytest.raises(BufferError):
            taper.from_dlpack(remote, **options)


@needs_options
def test_memory_that_cannot_be_shared_is_copied_unless_that_is_forbidden():
    read_only = np.arange(6.0).reshape(2, 3).T
    unaligned = np.frombuffer(bytearray(49), "f8", offset=1).reshape(2, 3).T[::-1]
    unaligned[...], read_only.flags.writeable = read_only, False
    for array in (read_only, unaligned):
        assert taper.from_dlpack(array).add_(1).tolist() == (array + 1).tolist()
        for kind in (BufferError, ValueError):
            with pytest.raises(kind, match="copy=False"):
                taper.from_dlpack(array, copy=False)
    for source in (read_only.__dlpack__(max_version=(1, 0)), bytes(8)):
        with pytest.raises(ValueError, match="copy=False"):
            taper.asarray(source, copy=False)


def test_a_tensor_of_tapers_own_is_shared_on_any_device():
    for x in (taper.zeros(2, device="lazy"), taper.from_numpy(np.zeros(2)[::-1])):
        taper.from_dlpack(x).add_(1)
        assert x.tolist() == [1, 1]
