"""Composable transforms of functions."""

from .._control import fixed_point, root
from .._tree_nodes import register_pytree_node
from ._modules import functional_call, replace_all_batch_norm_modules_, stack_module_state
from ._transforms import (
    functionalize,
    grad,
    grad_and_value,
    hessian,
    jacfwd,
    jacrev,
    jet,
    jvp,
    laplacian,
    linearize,
    sparse_hessian,
    sparse_jacobian,
    sparsity,
    vjp,
    vmap,
)

__all__ = [
    "fixed_point",
    "functional_call",
    "functionalize",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jet",
    "jvp",
    "laplacian",
    "linearize",
    "register_pytree_node",
    "replace_all_batch_norm_modules_",
    "root",
    "sparse_hessian",
    "sparse_jacobian",
    "sparsity",
    "stack_module_state",
    "vjp",
    "vmap",
]
