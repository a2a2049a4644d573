"""The PJRT client of JAX's default platform, as the extension module's executor calls it.

Nothing here changes a setting of JAX's. Its own `device_put` would narrow 64-bit numbers.
"""

from typing import Any

import jax
import jax.extend.backend
import numpy
from jaxlib import _jax

_client = jax.extend.backend.get_backend()
_devices = _client.local_devices()
_shardings = [jax.sharding.SingleDeviceSharding(device) for device in _devices]


def device_count() -> int:
    return len(_devices)


def platform() -> str:
    # JAX calls CUDA and ROCm both "gpu", and names the one that it is in the version.
    version = _client.platform_version.lower()
    names = [name for name in ("cuda", "rocm") if _client.platform == "gpu" and name in version]
    return str((*names, _client.platform)[0])


def upload(elements: numpy.ndarray, shape: tuple[int, ...], dtype: str, device: int) -> Any:
    array = elements.view(jax.numpy.dtype(dtype)).reshape(shape)
    kind = jax.core.ShapedArray(array.shape, array.dtype)
    sharding, target = _shardings[device], _devices[device]
    return _jax.batched_device_put(kind, sharding, [array], [target], enable_x64=True)


def download(buffer: Any) -> numpy.ndarray:
    return numpy.ascontiguousarray(buffer).reshape(-1).view(numpy.uint8)


def compile(module: str, device: int) -> Any:
    options = jax.extend.backend.get_compile_options(
        num_replicas=1,
        num_partitions=1,
        device_assignment=numpy.array([[_devices[device].id]]),
        # Otherwise a conversion to a narrower float and back may round nothing.
        env_options_overrides={"xla_allow_excess_precision": False},
    )
    return _client.compile_and_load(module, [_devices[device]], options)
