"""Names that libraries import or test for, and that taper has nothing behind.

Each is a class, so it can be named in `isinstance`, in an annotation or as a base. Calling it
raises. A name that taper has is left alone.
"""

from typing import Any

from ._importer import provide

_FSDP = "CPUOffload FullyShardedDataParallel MixedPrecision ShardingStrategy"

_NAMES = {
    "": "Event PyTorchFileReader ScriptModule Stream SymBool SymFloat complex32 qint8 "
    "qint32 quint8",
    "_C": "_ExcludeDispatchKeyGuard _TensorMeta",
    "_custom_ops": "get_ctx",
    "_dynamo": "OptimizedModule",
    "_dynamo._trace_wrapped_higher_order_op": "TransformGetItemToIndex",
    "_dynamo.eval_frame": "OptimizedModule",
    "ao.quantization": "DeQuantStub QConfig QuantStub fuse_modules",
    "autograd.profiler": "emit_nvtx",
    "cuda": "CUDAGraph DoubleTensor Event FloatTensor HalfTensor LongTensor Stream StreamContext "
    "current_device current_stream device get_device_capability get_device_name "
    "get_device_properties graph set_device stream synchronize",
    "distributed": "P2POp batch_isend_irecv init_device_mesh",
    "distributed._composable.fsdp": "FSDPModule fully_shard",
    "distributed._functional_collectives": "all_to_all_single_autograd wait_tensor",
    "distributed._tensor": "DTensor",
    "distributed._tensor.experimental": "implicit_replication",
    "distributed.algorithms.join": "Join Joinable",
    "distributed.algorithms.model_averaging.averagers": "ModelAverager",
    "distributed.checkpoint": "load save",
    "distributed.device_mesh": "DeviceMesh init_device_mesh",
    "distributed.fsdp": f"{_FSDP} CPUOffloadPolicy FSDPModule MixedPrecisionPolicy fully_shard",
    "distributed.fsdp.fully_sharded_data_parallel": _FSDP,
    "distributed.fsdp.sharded_grad_scaler": "ShardedGradScaler",
    "distributed.fsdp.wrap": "ModuleWrapPolicy",
    "distributed.optim": "DistributedOptimizer PostLocalSGDOptimizer ZeroRedundancyOptimizer",
    "distributed.tensor": "DTensor distribute_tensor",
    "distributed.tensor._utils": "compute_local_shape_and_global_offset",
    "distributed.tensor.placement_types": "_StridedShard",
    "fx": "Graph GraphModule Node Proxy Tracer symbolic_trace",
    "fx.graph_module": "GraphModule _CodeOnlyModule _copy_attr",
    "fx.node": "Node Target",
    "fx.proxy": "Proxy",
    "jit": "RecursiveScriptModule ScriptFunction ScriptModule trace_module",
    "library": "Library",
    "nn.attention.flex_attention": "AuxRequest BlockMask create_block_mask flex_attention",
    "nn.utils._per_sample_grad": "call_for_per_sample_grads",
    "nn.utils.prune": "BasePruningMethod L1Unstructured LnStructured RandomStructured "
    "RandomUnstructured global_unstructured l1_unstructured ln_structured random_structured "
    "random_unstructured",
    "onnx": "ONNXProgram",
    "onnx.symbolic_opset11": "select squeeze unsqueeze",
    "utils.data": "IterDataPipe MapDataPipe",
    "utils.data.dataloader": "_BaseDataLoaderIter _MultiProcessingDataLoaderIter",
}


def absent(path: str) -> type:
    """The class for a name below `torch`."""

    def refuse(cls: type, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(
            f"torch.{path}: taper has only its name, for libraries that import it"
        )

    module, _, name = f"torch.{path}".rpartition(".")
    return type(name, (), {"__new__": refuse, "__module__": module})


def install() -> None:
    for path, names in _NAMES.items():
        provide(path, **{name: absent(f"{path}.{name}".lstrip(".")) for name in names.split()})
