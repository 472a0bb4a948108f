"""`torch.utils._pytree`: takes nested containers apart into their leaves, and rebuilds them."""

import dataclasses
import itertools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

Context = Any
PyTree = Any
_IsLeaf = Callable[[Any], bool] | None


class _Node(NamedTuple):
    flatten_fn: Callable[[Any], tuple[Iterable[Any], Context]]
    unflatten_fn: Callable[[list[Any], Context], Any]


def _dict_flatten(entries: Any) -> tuple[list[Any], Context]:
    return list(entries.values()), list(entries.keys())


def _dict_unflatten(values: Iterable[Any], keys: Context) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def _dict_flatten_with_keys(entries: Any) -> tuple[list[Any], Context]:
    return list(entries.items()), list(entries.keys())


SUPPORTED_NODES: dict[Any, _Node] = {
    list: _Node(lambda items: (items, None), lambda items, _: items),
    tuple: _Node(lambda items: (items, None), lambda items, _: tuple(items)),
    NamedTuple: _Node(lambda items: (items, type(items)), lambda items, kind: kind(*items)),
    deque: _Node(lambda items: (items, items.maxlen), deque),
    dict: _Node(_dict_flatten, _dict_unflatten),
    OrderedDict: _Node(_dict_flatten, lambda *parts: OrderedDict(_dict_unflatten(*parts))),
    defaultdict: _Node(
        lambda entries: (entries.values(), (entries.default_factory, list(entries))),
        lambda values, context: defaultdict(context[0], _dict_unflatten(values, context[1])),
    ),
}


def register_pytree_node(cls: type, flatten_fn: Any, unflatten_fn: Any, **for_export: Any) -> None:
    SUPPORTED_NODES[cls] = _Node(flatten_fn, unflatten_fn)


_register_pytree_node = register_pytree_node


@dataclasses.dataclass(frozen=True)
class TreeSpec:
    """How a tree is nested. That of a leaf has no type."""

    type: Any = None
    context: Context = None
    children_specs: tuple["TreeSpec", ...] = ()

    def is_leaf(self) -> bool:
        return self.type is None

    @property
    def num_leaves(self) -> int:
        return 1 if self.is_leaf() else sum(child.num_leaves for child in self.children_specs)

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise ValueError(f"the tree has {self.num_leaves} leaves, but {len(leaves)} are given")
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> PyTree:
        if self.is_leaf():
            return next(leaves)
        children = [child._build(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def flatten_up_to(self, tree: PyTree) -> list[PyTree]:
        """The parts of `tree` that lie where this has its leaves."""
        if self.is_leaf():
            return [tree]
        if _get_node_type(tree) is self.type:
            if self.type is dict and tree.keys() == set(self.context):  # in any order
                tree = {key: tree[key] for key in self.context}
            children, context = SUPPORTED_NODES[self.type].flatten_fn(tree)
            if context == self.context:
                pairs = zip(self.children_specs, children, strict=True)
                return list(itertools.chain(*(spec.flatten_up_to(part) for spec, part in pairs)))
        raise ValueError("the trees are not nested in the same way")


def LeafSpec() -> TreeSpec:
    return TreeSpec()


def _get_node_type(tree: PyTree) -> Any:
    is_named = isinstance(tree, tuple) and hasattr(tree, "_fields")
    return NamedTuple if is_named and type(tree) not in SUPPORTED_NODES else type(tree)


def _take_apart(tree: PyTree, is_leaf: _IsLeaf, leaves: list[Any]) -> TreeSpec:
    kind = _get_node_type(tree)
    if kind not in SUPPORTED_NODES or (is_leaf and is_leaf(tree)):
        leaves.append(tree)
        return TreeSpec()
    children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
    return TreeSpec(kind, context, tuple(_take_apart(part, is_leaf, leaves) for part in children))


def tree_flatten(tree: PyTree, is_leaf: _IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    leaves: list[Any] = []
    return leaves, _take_apart(tree, is_leaf, leaves)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    return treespec.unflatten(leaves)


def tree_leaves(tree: PyTree, is_leaf: _IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: PyTree, is_leaf: _IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Any, tree: PyTree, *rests: PyTree, is_leaf: _IsLeaf = None) -> PyTree:
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))


def tree_map_only(kinds: Any, /, func: Any, tree: PyTree, is_leaf: _IsLeaf = None) -> PyTree:
    return tree_map(lambda x: func(x) if isinstance(x, kinds) else x, tree, is_leaf=is_leaf)
