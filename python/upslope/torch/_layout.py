"""PyTorch's modules that have no file here, and the names that exist only to be imported."""

from types import SimpleNamespace
from typing import Any

from upslope.torch._inert import ignored, ignored_block, never, unchanged
from upslope.torch._keywords import parse_to

# Each module on the right is a view: it shows the names of its parent, on the left.
_DEEP_PATHS = {
    "_higher_order_ops": "associative_scan",
    "amp": "autocast_mode grad_scaler",
    "autograd": "anomaly_mode function grad_mode gradcheck variable",
    "cuda": "memory random",
    "distributed": "distributed_c10d",
    "distributed.fsdp": "fully_sharded_data_parallel",
    "distributions": """bernoulli beta binomial categorical cauchy chi2 continuous_bernoulli
        dirichlet distribution exp_family exponential gamma geometric gumbel half_cauchy half_normal
        independent kl kumaraswamy laplace log_normal lowrank_multivariate_normal
        mixture_same_family multinomial multivariate_normal negative_binomial normal
        one_hot_categorical pareto poisson relaxed_bernoulli relaxed_categorical studentT
        transformed_distribution uniform von_mises weibull""",
    "jit": "annotations",
    "multiprocessing": "spawn",
    "nn": "modules parameter",
    "nn.modules": """activation adaptive batchnorm channelshuffle container conv distance dropout
        flatten fold instancenorm lazy linear loss module normalization padding pixelshuffle pooling
        rnn sparse transformer upsampling utils""",
    "nn.parallel": "data_parallel distributed",
    "nn.utils": "clip_grad convert_parameters fusion spectral_norm weight_norm",
    "optim": """adadelta adagrad adam adamax adamw asgd nadam radam rmsprop rprop sgd""",
    "utils.data": "_utils dataloader dataset distributed sampler",
    "utils.data._utils": "collate worker",
}
VIEWS = {
    f"torch.{package}.{name}": f"torch.{package}"
    for package, names in _DEEP_PATHS.items()
    for name in names.split()
} | {
    "torch._dynamo": "torch.compiler",
    "torch._dynamo.eval_frame": "torch.compiler",
    "torch._functorch.apis": "torch.func",
    "torch._jit_internal": "torch.jit",
    "torch._tensor": "torch",
    "torch._vmap_internals": "torch._vmap",
    "torch.cuda.amp.autocast_mode": "torch.cuda.amp",
    "torch.cuda.amp.grad_scaler": "torch.cuda.amp",
    "torch.functional": "torch",
    "torch.nn.utils.stateless": "torch.func",
    "torch.storage": "torch",
    "torch.torch": "torch",
    "torch.torch_version": "torch._version",
    "torch.utils.dlpack": "torch",
}


def _all(names: str, value: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


_NO_DEVICE = {"is_available": never, "device_count": lambda: 0}
_NO_DEVICE |= _all("empty_cache manual_seed manual_seed_all", ignored)
_NO_LIBRARY = {"is_available": never, "enabled": False, "flags": ignored_block}
# transformers makes these as it is imported. They only describe a DTensor, which cannot be made.
_PLACEMENTS = {
    name: type(name, (), {"__init__": ignored}) for name in ("Partial", "Replicate", "Shard")
}

# Modules that only tune PyTorch or say what it has. A program may set their flags, to no effect.
MEMBERS: dict[str, dict[str, Any]] = {
    "torch.__config__": {"show": lambda: "Upslope, in PyTorch's place: USE_MKL=OFF"},
    "torch._C": {
        "DisableTorchFunctionSubclass": ignored_block,  # operators never call it
        "DispatchKey": SimpleNamespace(AutocastCPU=1, AutocastCUDA=2, AutocastXPU=4),
        "DispatchKeySet": int,
        "_are_functorch_transforms_active": never,  # torch.func records as autograd does
        **_all(
            """_get_tracing_state _jit_override_can_fuse_on_cpu _jit_override_can_fuse_on_gpu
            _jit_set_profiling_executor _jit_set_profiling_mode _jit_set_texpr_fuser_enabled
            _log_api_usage_once""",
            ignored,
        ),
    },
    "torch._C._nn": {"_parse_to": parse_to},
    "torch._C._functorch": {"is_functorch_wrapped_tensor": never},
    "torch._dynamo": _all("graph_break mark_dynamic mark_static mark_static_address", ignored),
    "torch._dynamo.config": _all("cache_size_limit recompile_limit", 64),
    "torch._dynamo.utils": {"is_compile_supported": never},
    "torch._inductor.config": {},
    "torch.backends": {"fp32_precision": "ieee"},
    "torch.backends.cpu": {"get_cpu_capability": lambda: "DEFAULT"},  # of PyTorch's own kernels
    "torch.backends.cuda": {
        "matmul": SimpleNamespace(allow_tf32=False, fp32_precision="ieee"),
        "is_built": lambda: True,
        "sdp_kernel": ignored_block,
        **_all("enable_cudnn_sdp enable_flash_sdp", ignored),
        **_all("enable_math_sdp enable_mem_efficient_sdp", ignored),
    },
    "torch.backends.cudnn": {
        **_NO_LIBRARY,
        **_all("allow_tf32 benchmark deterministic", False),
        "version": lambda: None,
    },
    "torch.backends.mkl": _NO_LIBRARY,
    "torch.backends.mkldnn": _NO_LIBRARY,
    "torch.backends.mps": _all("is_available is_built", never),
    "torch.backends.opt_einsum": _NO_LIBRARY,
    "torch.cpu": {"is_available": lambda: True, "device_count": lambda: 1, "synchronize": ignored},
    "torch.distributed.tensor": _PLACEMENTS,
    "torch.distributed.tensor.placement_types": _PLACEMENTS,
    "torch.fx": {"wrap": unchanged},
    "torch.mps": _NO_DEVICE,
    "torch.nn.common_types": {
        f"_{kind}_{count}_t": Any
        for kind in ("size", "ratio")
        for count in ("any", "any_opt", "2_opt", "3_opt", *range(1, 7))
    },
    "torch.onnx.symbolic_helper": {"parse_args": unchanged},
    "torch.profiler": {"record_function": ignored_block},
    "torch.utils._python_dispatch": {"is_traceable_wrapper_subclass": never},
    "torch.version": _all("cuda hip xpu", None),
    "torch.xpu": _NO_DEVICE,
}

# Stand-ins that are always there, since libraries name them in functions or under `try` too.
PLACEHOLDERS = {
    "torch": """cdouble cfloat complex32 complex64 complex128 float8_e4m3fn float8_e5m2 SymBool
        SymFloat SymInt Future ScriptFunction Stream""",
    "torch._C": "Graph Value",
    "torch._custom_ops": "",
    "torch._dynamo._trace_wrapped_higher_order_op": "TransformGetItemToIndex",
    "torch._subclasses": "FakeTensor",
    "torch.ao.quantization": "DeQuantStub QuantStub",
    "torch.cuda": "CUDAGraph StreamContext graph",
    "torch.distributed": "all_to_all_single",
    "torch.distributed._composable.fsdp": "fully_shard",
    "torch.distributed._functional_collectives": "all_to_all_single_autograd wait_tensor",
    "torch.distributed.algorithms.join": "Join",
    "torch.distributed.checkpoint": "",
    "torch.distributed.device_mesh": "DeviceMesh init_device_mesh",
    "torch.distributed.fsdp": """CPUOffloadPolicy FSDPModule FullyShardedDataParallel
        MixedPrecisionPolicy fully_shard""",
    "torch.distributed.nn": "all_gather all_reduce",
    "torch.distributed.tensor": "DTensor distribute_tensor",
    "torch.distributed.tensor._utils": "compute_local_shape_and_global_offset",
    "torch.distributed.tensor.placement_types": "Placement _StridedShard",
    "torch.distributions.wishart": "Wishart",
    "torch.export": "Dim ExportedProgram export",
    "torch.fft": "fft fft2 fftn fftshift ifft ifft2 ifftn ifftshift irfft irfft2 rfft rfft2",
    "torch.fx": "Graph GraphModule Node Proxy Tracer symbolic_trace",
    "torch.fx.graph_module": "_CodeOnlyModule _USER_PRESERVED_ATTRIBUTES_KEY _copy_attr",
    "torch.fx.node": "Node Target",
    "torch.fx.proxy": "Proxy",
    "torch.hub": "load",
    "torch.jit": "ScriptFunction",
    "torch.library": "Library",
    "torch.nn.attention.flex_attention": """AuxRequest BlockMask _DEFAULT_SPARSE_BLOCK_SIZE
        create_block_mask flex_attention""",
    "torch.onnx.symbolic_opset11": "",
    "torch.overrides": "TorchFunctionMode",
    "torch.profiler": "ProfilerActivity profile",
}

# With the packages that hold them.
MODULES = {
    name.rsplit(".", depth)[0]
    for name in (*VIEWS, *MEMBERS, *PLACEHOLDERS)
    for depth in range(name.count("."))
}


def submodules_of(module: str) -> list[str]:
    return [name for parent, _, name in (m.rpartition(".") for m in MODULES) if parent == module]
