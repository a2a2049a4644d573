"""Where PyTorch has the things that work, and that are no part of taper's own interface."""

import contextlib
import datetime
import enum
import functools
import multiprocessing
import os
import sys
import types
import typing
from typing import Any

import taper
from taper import Tensor, distributions, nn, optim, profiler
from taper._C import _internal
from taper.distributions import _multivariate, constraints
from taper.nn.modules import _state_dict, batchnorm
from taper.utils import data

from . import _functorch, _helpers, _placements, _profiling, _pytree
from ._helpers import answer, checker, unchanged
from ._importer import extend, module_at, provide

_NO, _NOTHING = answer(False), answer(None)


def _members_of(module: Any, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


def _top_level() -> None:
    provide(
        "",
        torch=taper,
        _assert=checker(AssertionError),
        _assert_async=_helpers.assert_async,
        _check=checker(RuntimeError),
        _check_index=checker(IndexError),
        _check_tensor_all=checker(RuntimeError),
        _check_tensor_all_with=_helpers.check_with,
        _check_type=checker(TypeError),
        _check_value=checker(ValueError),
        _check_with=_helpers.check_with,
        _foreach_maximum_=_helpers.for_each_in_place("maximum"),
        _foreach_minimum_=_helpers.for_each_in_place("minimum"),
        _sample_dirichlet=lambda a: distributions.Dirichlet(a, False).sample(),
        _shape_as_tensor=lambda x: taper.tensor(x.shape, dtype=taper.int64),
        _softmax_backward_data=_helpers.softmax_backward_data,
        get_autocast_cpu_dtype=taper.get_autocast_dtype,
        get_autocast_gpu_dtype=functools.partial(taper.get_autocast_dtype, "cuda"),
        get_deterministic_debug_mode=lambda: (
            taper.are_deterministic_algorithms_enabled()
            * (2 - taper.is_deterministic_algorithms_warn_only_enabled())
        ),
        is_autocast_cpu_enabled=taper.is_autocast_enabled,
        is_storage=lambda obj: isinstance(obj, taper.UntypedStorage),
        sym_float=float,
        sym_int=lambda n: n if isinstance(n, taper.SymInt) else int(n),
    )
    extend(
        Tensor,
        _cdata=property(id),
        is_set_to=_helpers.is_set_to,
        is_shared=_NO,
        resize=_helpers.resize,
        storage=lambda self: _helpers.TypedStorage(self),
    )
    for path in ("", "storage"):
        provide(path, TypedStorage=_helpers.TypedStorage)
    kinds = "DoubleTensor", "FloatTensor", "HalfTensor", "LongTensor"
    provide("sparse", **{name: _helpers.sparse_class(name) for name in kinds})
    provide("", dsmm=taper.sparse.mm, spmm=taper.sparse.mm)
    extend(taper.sparse.SparseTensor, ndimension=taper.sparse.SparseTensor.dim, is_cuda=False)
    provide("testing", assert_allclose=_helpers.assert_allclose)
    provide(
        "functional", **_members_of(taper, "Tensor broadcast_shapes cdist einsum meshgrid norm")
    )
    extend(taper.UntypedStorage, untyped=lambda self: self)
    provide("_tensor", Tensor=Tensor)
    provide("storage", UntypedStorage=taper.UntypedStorage)
    provide("_utils", _element_size=lambda dtype: dtype.itemsize)
    provide("_prims_common", is_contiguous_or_false=Tensor.is_contiguous)
    provide("_vmap_internals", _vmap=taper.vmap)
    provide(
        "types",
        Device=taper.device | str | int | None,
        Number=int | float | bool,
        _device=taper.device,
        _dtype=taper.dtype,
        _size=taper.Size | list[int] | tuple[int, ...],
        _bool=bool,
        _float=float,
        _int=int,
    )
    provide("serialization", MAP_LOCATION=taper.serialization._Location)
    provide(
        "_C",
        DisableTorchFunction=_helpers.without_torch_function,
        DisableTorchFunctionSubclass=_helpers.without_torch_function,
        _are_functorch_transforms_active=_internal._is_in_transform,
        _disabled_torch_function_impl=None,
        _get_privateuse1_backend_name=answer("privateuseone"),
        _get_tracing_state=taper.jit.is_tracing,
        _len_torch_dispatch_stack=lambda: int(_internal._is_in_mode()),
        _log_api_usage_once=_NOTHING,
    )
    names = "TransformType get_interpreter_stack get_unwrapped is_batchedtensor"
    provide("_C._functorch", **_members_of(_functorch, f"{names} is_functorch_wrapped_tensor"))
    # One vmap here does the work of PyTorch's two.
    provide("_C._functorch", is_legacy_batchedtensor=_functorch.is_batchedtensor)
    provide("_C._nn", _parse_to=_helpers.parse_to, **_members_of(nn.functional, "gelu linear"))
    functorch = sys.modules["functorch"] = types.ModuleType("functorch")
    vars(functorch).update(_members_of(taper.func, " ".join(taper.func.__all__)))
    functorch.__spec__ = module_at("func").__spec__


def _compilers() -> None:
    compiler = taper.compiler
    provide(
        "_dynamo",
        config=types.SimpleNamespace(cache_size_limit=8, recompile_limit=8),
        mark_static_address=_NOTHING,
        **_members_of(compiler, "allow_in_graph assume_constant_result disable is_compiling reset"),
    )
    provide("_dynamo.utils", is_compile_supported=answer(True))
    for name in ("associative_scan", "cond", "scan", "while_loop"):
        provide(f"_higher_order_ops.{name}", **{name: getattr(taper, name)})
        vars(module_at("_higher_order_ops"))[name] = getattr(taper, name)
    provide("fx", wrap=unchanged)
    provide("fx._symbolic_trace", is_fx_tracing=_NO)
    provide("fx.graph_module", _USER_PRESERVED_ATTRIBUTES_KEY="_user_preserved_attributes")
    provide(
        "jit",
        Final=typing.Final,
        TracerWarning=type("TracerWarning", (Warning,), {}),
        _overload=unchanged,
        _overload_method=unchanged,
        _script_if_tracing=unchanged,
        script_method=unchanged,
    )
    sizes = {f"BroadcastingList{rank}": typing.Sequence for rank in (1, 2, 3)}
    provide("jit.annotations", **sizes, **_members_of(typing, "Dict List Optional Tuple"))
    provide("_jit_internal", _copy_to_script_wrapper=unchanged, **sizes)
    # No operator that a library describes to the exporter can be loaded.
    provide("onnx", is_in_onnx_export=_NO, register_custom_op_symbolic=_NOTHING)
    provide("onnx.symbolic_helper", parse_args=lambda *kinds: unchanged)
    provide("utils._python_dispatch", TorchDispatchMode=taper.DispatchMode)
    provide("utils._python_dispatch", is_traceable_wrapper_subclass=_NO)
    provide("ops", load_library=_refuse_library)
    DispatchKey = enum.Enum("DispatchKey", "CPU CUDA Meta AutocastCPU AutocastCUDA AutocastXPU")
    provide("_C", DispatchKey=DispatchKey, DispatchKeySet=lambda key: frozenset([key]))
    provide("ops", __getattr__=_operators_in)
    library = module_at("library")
    extend(library.CustomOpDef, default=property(lambda self: self))
    library.custom_op = functools.partial(_custom_op, library.custom_op)
    library.register_fake = functools.partial(_register_fake, library.register_fake)


def _operators_in(namespace: str) -> Any:
    """`torch.ops.namespace`: those that `library.custom_op` has defined there."""
    named = (name.partition("::") + (op,) for name, op in taper.library._operators.items())
    found = {short: op for space, _, short, op in named if space == namespace}
    if not found:
        raise AttributeError(f"torch.ops: no custom operator is defined in {namespace!r}")
    return types.SimpleNamespace(**found)


def _custom_op(define: Any, *args: Any, schema: str | None = None, **kwargs: Any) -> Any:
    """A schema spells out the function's parameters, which taper reads from the function."""
    return define(*args, **kwargs)


def _register_fake(register: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
    """torchvision describes its compiled operators even when it could not load them."""
    is_absent = isinstance(op, str) and op.startswith("torchvision::")
    return unchanged if is_absent else register(op, *args, **kwargs)


def _refuse_library(path: str) -> None:
    raise OSError(f"load_library: {path} is compiled against PyTorch, and taper cannot load it")


def _devices() -> None:
    provide("cuda", is_initialized=_NO, is_current_stream_capturing=_NO)
    provide("cuda", get_rng_state_all=list, set_rng_state_all=_NOTHING)
    provide(
        "cuda.amp",
        **{
            name: functools.partial(getattr(taper.amp, name), device_type="cuda")
            for name in ("custom_fwd", "custom_bwd")
        },
    )
    # Libraries would take it for a fast GPU and move there unasked, and it may be the CPU.
    module_at("xpu").is_available = _NO
    provide("mps", is_available=_NO, device_count=answer(0), manual_seed=_NOTHING)
    provide("cpu", is_available=answer(True), device_count=answer(1), synchronize=_NOTHING)
    for name in ("mkl", "mkldnn", "openmp", "opt_einsum"):
        provide(f"backends.{name}", is_available=_NO, enabled=False, strategy=None)
    provide("backends.cudnn", flags=lambda *args, **kwargs: contextlib.nullcontext())
    provide("backends.cuda")
    provide("backends.mps")
    provide("backends.cpu", get_cpu_capability=answer("DEFAULT"))
    provide("multiprocessing", **_members_of(multiprocessing, " ".join(multiprocessing.__all__)))
    provide("multiprocessing", spawn=_helpers.spawn, start_processes=_helpers.spawn)
    provide("distributed", is_torchelastic_launched=lambda: "TORCHELASTIC_RUN_ID" in os.environ)
    provide("distributed", is_gloo_available=_NO, is_nccl_available=_NO)
    extend(taper.distributed.ReduceOp, RedOpType=taper.distributed.ReduceOp)
    for path in ("distributed.tensor", "distributed.tensor.placement_types"):
        provide(path, **_members_of(_placements, "Partial Placement Replicate Shard"))
    provide("distributed.constants", default_pg_timeout=datetime.timedelta(minutes=30))
    provide("distributed.distributed_c10d", ProcessGroup=taper.distributed.ProcessGroup)


def _autograd() -> None:
    provide(
        "autograd.functional",
        _as_tuple=_helpers.as_tuple,
        _construct_standard_basis_for=_helpers.standard_basis_for,
        _grad_postprocess=_helpers.grad_postprocess,
        _tuple_postprocess=_helpers.tuple_postprocess,
    )
    provide("autograd.profiler", profile=_profiling.OlderProfile)
    provide("utils.flop_counter", FlopCounterMode=_profiling.FlopCounterMode)
    provide("autograd.profiler", **_members_of(profiler, "EventList record_function"))
    provide("profiler", kineto_available=answer(True))
    provide("profiler.profiler", _default_schedule_fn=answer(profiler.ProfilerAction.RECORD))
    provide("autograd", _profiler_enabled=_internal._is_profiling)
    provide("autograd.function", InplaceFunction=taper.autograd.Function)
    engine = types.SimpleNamespace(queue_callback=taper._C._after_this_pass)
    extend(taper.autograd.Variable, _execution_engine=engine)


def _training() -> None:
    provide(
        "nn.modules.module",
        _EXTRA_STATE_KEY_SUFFIX=_state_dict._EXTRA_STATE,
        _IncompatibleKeys=_state_dict.IncompatibleKeys,
        **{f"_global{name}": table for name, table in nn.Module._global_hooks.items()},
    )
    extend(nn.Module, _named_members=_helpers.named_members)
    provide("nn.attention.flex_attention", _DEFAULT_SPARSE_BLOCK_SIZE=128)
    provide("nn.modules.instancenorm", _InstanceNorm=batchnorm._InstanceNorm)
    provide("nn.modules.linear", NonDynamicallyQuantizableLinear=nn.Linear)
    provide("nn.modules.transformer", _get_activation_fn=functools.partial(getattr, nn.functional))
    provide("nn.parallel.distributed", DistributedDataParallel=nn.parallel.DistributedDataParallel)
    provide(
        "nn.functional",
        Tensor=Tensor,
        **_members_of(taper.overrides, "handle_torch_function has_torch_function"),
    )
    provide(
        "nn.common_types", **{f"_size_{n}_t": int | tuple[int, ...] for n in ("any", *"123456")}
    )
    provide("nn.utils.stateless", functional_call=taper.func.functional_call)
    provide("nn.utils.stateless", _reparametrize_module=_helpers.reparametrize_module)
    for path in ("nn.utils", "nn.utils.fusion"):
        provide(path, fuse_conv_bn_eval=_helpers.fuse_eval, fuse_linear_bn_eval=_helpers.fuse_eval)
        provide(path, fuse_conv_bn_weights=_helpers.fuse_weights)
    provide("optim.lbfgs", _cubic_interpolate=_helpers.cubic_interpolate)
    provide("optim.lbfgs", _strong_wolfe=_helpers.strong_wolfe)
    provide(
        "optim.optimizer",
        _default_to_fused_or_foreach=answer((False, False)),
        _use_grad_for_differentiable=_helpers.use_grad_for_differentiable,
    )
    extend(
        optim.Optimizer,
        _accelerator_graph_capture_health_check=_NOTHING,
        _cuda_graph_capture_health_check=_NOTHING,
        _group_tensors_by_device_and_dtype=staticmethod(_helpers.group_by_device_and_dtype),
    )
    provide("utils.data._utils.collate", **_members_of(data, "default_collate default_convert"))
    provide("utils.data.dataloader", _collate_fn_t=typing.Callable[[list[Any]], Any])
    provide("utils.model_zoo", load_url=taper.hub.load_state_dict_from_url, tqdm=_helpers.tqdm)
    own = {name: value for name, value in vars(_pytree).items() if not name.startswith("__")}
    vars(module_at("utils._pytree")).update(own)


def _distributions() -> None:
    provide(
        "distributions.utils",
        _standard_normal=_helpers.standard_normal,
        tril_matrix_to_vec=_helpers.tril_matrix_to_vec,
        vec_to_tril_matrix=_helpers.vec_to_tril_matrix,
    )
    provide("distributions.multivariate_normal", _batch_mv=_multivariate._times)
    provide("distributions.multivariate_normal", _batch_mahalanobis=_multivariate._whitened_square)
    names = (
        "cat greater_than greater_than_eq half_open_interval integer_interval interval less_than"
    )
    for name in (*names.split(), "multinomial", "stack"):
        title = "_" + name.title().replace("_", "")
        provide("distributions.constraints", **{title: getattr(constraints, name)})
    provide("distributions.constraints", _IndependentConstraint=constraints.independent)
    provide("distributions.constraints", _DependentProperty=constraints.dependent_property)


def install() -> None:
    for part in (_top_level, _compilers, _devices, _autograd, _training, _distributions):
        part()
