"""The whole of `torch.utils._pytree`, whose structures are objects that libraries look into.

It shares its registry with taper's transforms. As in PyTorch, and unlike there, a dataclass is a
leaf until it is registered.
"""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from taper import Size, _tree_nodes

PyTree = Context = Any
IsLeaf = Callable[[Any], bool] | None


class NodeDef(NamedTuple):
    type: Any
    flatten_fn: Callable[[Any], tuple[Iterable[Any], Any]]
    unflatten_fn: Callable[[Any, Any], Any]


class SequenceKey(NamedTuple):
    idx: int


class MappingKey(NamedTuple):
    key: Any


def _dict_flatten(node: Any) -> tuple[list[Any], Any]:
    return list(node.values()), list(node)


def _dict_flatten_with_keys(node: Any) -> tuple[list[Any], Any]:
    return [(MappingKey(key), value) for key, value in node.items()], list(node)


def _dict_unflatten(values: Iterable[Any], keys: Any) -> dict[Any, Any]:
    return dict(zip(keys, values))


_CONTAINERS: dict[Any, tuple[Any, Any]] = {
    tuple: (lambda node: (list(node), None), lambda values, _: tuple(values)),
    list: (lambda node: (list(node), None), lambda values, _: list(values)),
    dict: (_dict_flatten, _dict_unflatten),
    collections.OrderedDict: (
        _dict_flatten,
        lambda values, keys: collections.OrderedDict(zip(keys, values)),
    ),
    collections.defaultdict: (
        lambda node: (list(node.values()), [node.default_factory, list(node)]),
        lambda values, context: collections.defaultdict(context[0], zip(context[1], values)),
    ),
    Size: (lambda node: (list(node), None), lambda values, _: tuple(values)),
    collections.deque: (lambda node: (list(node), node.maxlen), collections.deque),
    collections.namedtuple: (lambda node: (list(node), type(node)), lambda xs, kind: kind(*xs)),
}


class _Registry(Mapping[Any, NodeDef]):
    _kinds = collections.ChainMap(_CONTAINERS, _tree_nodes._registered)

    def __getitem__(self, kind: Any) -> NodeDef:
        return NodeDef(kind, *self._kinds[kind])

    def __contains__(self, kind: Any) -> bool:
        return kind in _CONTAINERS or kind in _tree_nodes._registered

    def __iter__(self) -> Iterator[Any]:
        return iter(self._kinds)

    def __len__(self) -> int:
        return len(self._kinds)


SUPPORTED_NODES = _Registry()


def register_pytree_node(
    cls: type,
    flatten_fn: Any,
    unflatten_fn: Any,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: Any = None,
    from_dumpable_context: Any = None,
    flatten_with_keys_fn: Any = None,
) -> None:
    """The options serve only to write structures out and to give paths, and nothing here does."""
    _tree_nodes.register_pytree_node(cls, flatten_fn, unflatten_fn)


_register_pytree_node = register_pytree_node


def _get_node_type(tree: Any) -> Any:
    is_named = isinstance(tree, tuple) and hasattr(tree, "_fields")
    return collections.namedtuple if is_named and type(tree) not in SUPPORTED_NODES else type(tree)


@dataclasses.dataclass
class TreeSpec:
    type: Any
    context: Any
    children_specs: list["TreeSpec"]

    def __post_init__(self) -> None:
        self.num_children: int = len(self.children_specs)
        self.num_nodes: int = 1 + sum(child.num_nodes for child in self.children_specs)
        self.num_leaves: int = self.is_leaf() + sum(c.num_leaves for c in self.children_specs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TreeSpec) and vars(self) == vars(other)

    def is_leaf(self) -> bool:
        return self.type is None

    def children(self) -> list["TreeSpec"]:
        return list(self.children_specs)

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        given = list(leaves)
        if len(given) != self.num_leaves:
            raise ValueError(f"tree_unflatten: needs {self.num_leaves} leaves, got {len(given)}")
        return self._build(iter(given))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.is_leaf():
            return next(leaves)
        children = [child._build(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """The parts of a tree in the places of this structure's leaves."""
        if self.is_leaf():
            return [tree]
        if self.type is dict and isinstance(tree, dict) and tree.keys() == set(self.context):
            tree = {key: tree[key] for key in self.context}
        if _get_node_type(tree) is self.type:
            children, context = SUPPORTED_NODES[self.type].flatten_fn(tree)
            if len(listed := list(children)) == self.num_children and context == self.context:
                pairs = zip(self.children_specs, listed)
                return [leaf for spec, child in pairs for leaf in spec.flatten_up_to(child)]
        raise ValueError(f"tree_map: needs trees of one structure, and a {type(tree)} differs")


class LeafSpec(TreeSpec):
    def __init__(self) -> None:
        super().__init__(None, None, [])


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    leaves: list[Any] = []

    def walk(node: Any) -> TreeSpec:
        kind = _get_node_type(node)
        if kind not in SUPPORTED_NODES or (is_leaf and is_leaf(node)):
            leaves.append(node)
            return LeafSpec()
        children, context = SUPPORTED_NODES[kind].flatten_fn(node)
        return TreeSpec(kind, context, [walk(child) for child in children])

    return leaves, walk(tree)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    return treespec.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten([func(*row) for row in zip(leaves, *map(spec.flatten_up_to, rests))])


def tree_map_only(kinds: Any, func: Callable[[Any], Any], tree: Any, is_leaf: IsLeaf = None) -> Any:
    """`kinds` is what `isinstance` takes, or a predicate."""
    is_predicate = callable(kinds) and not isinstance(kinds, type)
    applies = kinds if is_predicate else lambda x: isinstance(x, kinds)
    return tree_map(lambda x: func(x) if applies(x) else x, tree, is_leaf=is_leaf)


def tree_all(pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, tree_leaves(tree, is_leaf)))


def tree_any(pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, tree_leaves(tree, is_leaf)))
