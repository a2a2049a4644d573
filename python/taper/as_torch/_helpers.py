"""Private and minor functions of PyTorch that libraries call."""

import contextlib
import copy
import functools
import importlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import taper
from taper import Tensor
from taper._C import _internal


def unchanged(obj: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    """A decorator, with or without brackets, that would speak to a compiler that taper lacks."""
    return obj if callable(obj) or args else lambda function: function


def answer(value: Any) -> Callable[..., Any]:
    """A question whose answer is always this one."""
    return lambda *args, **kwargs: value


def checker(error: type[Exception]) -> Callable[..., None]:
    """`_check` and `_assert`, whose message may be a function."""
    return functools.partial(check_with, error)


def check_with(error: type[Exception], condition: Any, message: Any = None) -> None:
    if not (condition.all() if isinstance(condition, Tensor) else condition):
        raise error((message() if callable(message) else message) or "a check failed")


def assert_async(condition: Tensor, assert_msg: str = "a check failed") -> None:
    _internal._require_all(condition.bool(), "_assert_async", assert_msg)


@contextlib.contextmanager
def without_torch_function() -> Iterator[None]:
    previous = _internal._swap_overrides_disabled(True)
    try:
        yield
    finally:
        _internal._swap_overrides_disabled(previous)


def parse_to(*args: Any, memory_format: Any = None, **kwargs: Any) -> tuple[Any, ...]:
    """The device, dtype, non_blocking and memory format that `to` is given."""
    found: dict[str, Any] = {"device": None, "dtype": None, "non_blocking": False}
    for value in (*args, *kwargs.values()):
        if isinstance(value, Tensor):
            found.update(device=value.device, dtype=value.dtype)
        elif isinstance(value, (taper.dtype, bool)):
            found["non_blocking" if isinstance(value, bool) else "dtype"] = value
        elif value is not None:
            found["device"] = taper.device(value)
    return *found.values(), memory_format


def resize(self: Tensor, *sizes: Any) -> Tensor:
    return self.reshape(*sizes)


def is_set_to(self: Tensor, tensor: Tensor) -> bool:
    layouts = [(x.data_ptr(), x.shape, x.stride(), x.dtype) for x in (self, tensor)]
    return layouts[0] == layouts[1]


def for_each_in_place(name: str) -> Callable[..., Any]:
    def function(tensors: Sequence[Tensor], others: Sequence[Tensor]) -> Any:
        for tensor, other in zip(tensors, others, strict=True):
            tensor.copy_(getattr(tensor, name)(other))
        return tensors

    return function


def softmax_backward_data(grad: Tensor, output: Tensor, dim: int, input_dtype: Any) -> Tensor:
    return (output * (grad - (grad * output).sum(dim, True))).to(input_dtype)


def standard_normal(shape: Sequence[int], dtype: Any, device: Any) -> Tensor:
    return taper.randn(shape, dtype=dtype, device=device)


def _lower_places(size: int, diag: int, like: Tensor) -> Any:
    return ..., *taper.tril_indices(size, size, diag, device=like.device)


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    return mat[_lower_places(mat.shape[-1], diag, mat)]


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    size = (math.isqrt(1 + 8 * vec.shape[-1]) - 1) // 2 - min(diag, 0)
    while diag > 0 and len(_lower_places(size, diag, vec)[1]) > vec.shape[-1]:
        size -= 1
    matrix = vec.new_zeros((*vec.shape[:-1], size, size))
    matrix[_lower_places(size, diag, vec)] = vec
    return matrix


def as_tuple(given: Any, arg_name: str | None = None, fn_name: str | None = None) -> Any:
    """With names, it also says whether it was a tuple."""
    items = given if isinstance(given, tuple) else tuple(given) if isinstance(given, list) else None
    items = (given,) if items is None else items
    return items if arg_name is None and fn_name is None else (isinstance(given, tuple), items)


def standard_basis_for(tensors: Sequence[Tensor], counts: Sequence[int]) -> tuple[Tensor, ...]:
    """The columns of an identity matrix, cut into one block for each tensor."""
    blocks = taper.eye(sum(counts), dtype=taper.bool).split(list(counts), 1)
    return tuple(block.to(tensor) for block, tensor in zip(blocks, tensors))


def grad_postprocess(results: Any, create_graph: bool) -> Any:
    if isinstance(results, Tensor):
        return results if create_graph else results.detach()
    return tuple(grad_postprocess(each, create_graph) for each in results)


def tuple_postprocess(results: Any, keeps: bool | tuple[bool, bool]) -> Any:
    """Unwraps the outer tuple, or the outer and the inner ones, where the flag is false."""
    if isinstance(keeps, tuple):
        results, keeps = tuple(tuple_postprocess(each, keeps[1]) for each in results), keeps[0]
    return results if keeps else results[0]


@contextlib.contextmanager
def reparametrize_module(module: Any, tensors: Mapping[str, Tensor]) -> Iterator[None]:
    """Puts tensors in the places of a module's own, by their paths."""
    with contextlib.ExitStack() as undo:
        for path, tensor in tensors.items():
            owner_path, _, name = path.rpartition(".")
            owner = module.get_submodule(owner_path)
            groups = owner._parameters, owner._buffers, vars(owner)
            group = next((each for each in groups if name in each), None)
            if group is None:
                raise AttributeError(f"{type(module).__name__}: has no tensor {path!r}")
            undo.callback(group.__setitem__, name, group[name])
            group[name] = tensor
        yield


def fuse_weights(
    weight: Tensor,
    bias: Any,
    mean: Tensor,
    var: Tensor,
    eps: float,
    scale: Any,
    shift: Any,
    transpose: bool = False,
) -> tuple[Tensor, Tensor]:
    """The weight and bias of one layer that does a layer's work and then a batch norm's."""
    factor = (var + eps).rsqrt() * (1 if scale is None else scale)
    shape = [-1 if axis == transpose else 1 for axis in range(weight.ndim)]
    offset = ((0 if bias is None else bias) - mean) * factor + (0 if shift is None else shift)
    parts = weight * factor.view(shape), offset
    fused, moved = (taper.nn.Parameter(x.to(weight.dtype), weight.requires_grad) for x in parts)
    return fused, moved


def fuse_eval(layer: Any, bn: Any, transpose: bool = False) -> Any:
    if layer.training or bn.training:
        raise ValueError("fuse: needs both modules to be in evaluation mode")
    fused, statistics = copy.deepcopy(layer), (bn.running_mean, bn.running_var, bn.eps)
    fused.weight, fused.bias = fuse_weights(
        layer.weight, layer.bias, *statistics, bn.weight, bn.bias, transpose
    )
    return fused


def group_by_device_and_dtype(lists: Sequence[Any], with_indices: bool = False) -> Any:
    """Parallel lists of tensors, cut up by the device and dtype of the first list's."""
    groups: dict[Any, tuple[list[list[Any]], list[int]]] = {}
    for i, first in enumerate(lists[0]):
        parts, places = groups.setdefault((first.device, first.dtype), ([[] for _ in lists], []))
        for part, tensors in zip(parts, lists):
            part += tensors[i : i + 1]
        places += [i] * with_indices
    return groups


def use_grad_for_differentiable(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def wrapped(self: Any, *args: Any, **kwargs: Any) -> Any:
        with taper.set_grad_enabled(self.defaults["differentiable"]):
            return step(self, *args, **kwargs)

    return wrapped


def cubic_interpolate(
    x1: Any, f1: Any, g1: Any, x2: Any, f2: Any, g2: Any, bounds: Any = None
) -> float:
    """The minimum, within the bounds, of the cubic with two points' values and slopes."""
    numbers = x1, f1, g1, x2, f2, g2, *(bounds or sorted((x1, x2)))
    return float(taper._C._cubic_minimum(*map(float, numbers)))


def strong_wolfe(
    obj_func: Callable[..., Any],
    x: Any,
    t: Any,
    d: Tensor,
    f: Any,
    g: Tensor,
    gtd: Any,
    c1: float = 1e-4,
    c2: float = 0.9,
    tolerance_change: float = 1e-9,
    max_ls: int = 25,
) -> tuple[Any, Tensor, float, int]:
    """LBFGS's own search. It gives the loss, the gradient, the step and the count of probes."""
    points = {0.0: (f, g.clone())}
    probes = []

    def probe(length: float) -> tuple[float, float]:
        loss, gradient = obj_func(x, length, d)
        points[length] = loss, gradient.clone()
        probes.append(length)
        return float(loss), float(gradient.dot(d))

    largest = float(d.abs().max())
    resolution = tolerance_change / largest if largest else math.inf
    numbers = float(f), float(gtd), float(t), resolution, max_ls, c1, c2
    length = taper._C._strong_wolfe(probe, *numbers)
    return *points[length], length, len(probes)


def spawn(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    *,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Runs `fn(i, *args)` in each of `nprocs` processes. If one fails, it ends the others."""
    import multiprocessing.connection

    context: Any = multiprocessing.get_context(start_method)
    workers = [context.Process(target=fn, args=(i, *args), daemon=daemon) for i in range(nprocs)]
    running = {}
    try:
        for worker in workers:
            worker.start()
            running[worker.sentinel] = worker
        while running:
            for sentinel in multiprocessing.connection.wait(list(running)):
                worker = running.pop(sentinel)
                worker.join()
                if worker.exitcode:
                    number = workers.index(worker)
                    raise RuntimeError(f"spawn: process {number} ended with {worker.exitcode}")
    finally:
        for worker in running.values():
            worker.terminate()
            worker.join()


def tqdm(*args: Any, **kwargs: Any) -> Any:
    """The progress bar of the package of that name, which must be installed."""
    return importlib.import_module("tqdm").tqdm(*args, **kwargs)


class TypedStorage:
    """What `Tensor.storage()` gives: the untyped one, counted in the tensor's elements."""

    def __init__(self, tensor: Tensor) -> None:
        self._untyped_storage, self.dtype = tensor.untyped_storage(), tensor.dtype
        self.data_ptr, self.nbytes = self._untyped_storage.data_ptr, self._untyped_storage.nbytes

    def untyped(self) -> Any:
        return self._untyped_storage

    def size(self) -> int:
        return self.nbytes() // self.dtype.itemsize

    __len__ = size


def sparse_class(name: str) -> type:
    """`sparse.FloatTensor` and its kin, which take indices, values and a shape."""

    def make(cls: Any, indices: Tensor, values: Tensor, size: Any = None) -> Any:
        return taper.sparse_coo_tensor(indices, values, size, dtype=cls.dtype)

    return type(name, (), {"__new__": make, "dtype": getattr(taper, name).dtype})


def assert_allclose(actual: Any, expected: Any, rtol: Any = None, atol: Any = None) -> None:
    """The older `assert_close`, which is looser."""
    got = taper.as_tensor(actual)
    loose = {taper.float16: (1e-3, 1e-3), taper.float32: (1e-4, 1e-5), taper.float64: (1e-5, 1e-8)}
    if rtol is None and atol is None:
        rtol, atol = loose.get(got.dtype, (0, 0))
    want = taper.as_tensor(expected, dtype=got.dtype)
    taper.testing.assert_close(got, want, rtol=rtol, atol=atol, equal_nan=True)


def named_members(
    self: Any,
    get_members_fn: Any,
    prefix: str = "",
    recurse: bool = True,
    remove_duplicate: bool = True,
) -> Any:
    return self._named_tensors(lambda m: dict(get_members_fn(m)), prefix, recurse, remove_duplicate)
