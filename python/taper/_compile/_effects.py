"""Turns what a trace did to objects from outside into steps that do it again, and then undoes it.

Effects come from the state at the end of the trace, so a value that was stored and then restored
leaves none. The same steps build the function's result. An object that the body made is made again
from its final contents.
"""

import types
from collections import OrderedDict, defaultdict, deque
from typing import Any

from .._C import SymInt, Tensor, _instance_dict
from . import _kinds
from ._contents import DEFAULT_FACTORY, Contents, get_member, items_of, token_of
from ._guards import Outside
from ._kinds import ATOMS, COLLECTIONS, DICTS, base_of
from ._numbers import NumberProxy
from ._steps import MISSING, SIZE_RESULT, TENSOR_RESULT, TUPLE, NotUnderstood, Operand, Steps

_REMADE = {object, types.SimpleNamespace, *COLLECTIONS}


def _setter_of(known: Outside) -> Any:
    if known.owner:
        return type.__setattr__
    return (
        OrderedDict.__setitem__ if issubclass(type(known.value), OrderedDict) else dict.__setitem__
    )


def _refill(base: Any, collection: Any, items: Any) -> None:
    base.clear(collection)
    if base in DICTS:
        for key, value in items:
            base.__setitem__(collection, key, value)
    else:
        (base.update if base is set else base.extend)(collection, items)


def _set_member(descriptor: Any, owner: Any, value: Any) -> None:
    if value is not MISSING:
        descriptor.__set__(owner, value)
    elif get_member(descriptor, owner) is not MISSING:
        descriptor.__delete__(owner)


def _written_keys(known: Outside) -> list[Any]:
    return [key for token, key in known.written.items() if type(token) not in _kinds.MEMBERS]


def _differ(items: Any, others: Any) -> bool:
    return list(map(id, items)) != list(map(id, others))


def _members_of(kind: type) -> list[Any]:
    own = (base for base in kind.__mro__ if "__slots__" in vars(base))
    found = (value for base in own for value in vars(base).values())
    return [value for value in found if type(value) is types.MemberDescriptorType]


class Effects:
    """The steps, and the tensors and sizes that they need from the program."""

    def __init__(self, contents: Contents, tracer: Any) -> None:
        self._contents, self._guards, self._tracer = contents, contents.guards, tracer
        self.steps = Steps(self._guards.steps.registers)
        self.tensors: list[Tensor] = []
        self.sizes: list[SymInt] = []
        self._made: dict[int, tuple[Any, Operand]] = {}

    def build(self, value: Any) -> Operand:
        """An operand that is, in each call, what this value is in the trace."""
        kind = type(value)
        if kind in ATOMS or value is MISSING or _kinds.is_numpy_value(value):
            return (value,)
        if kind is NumberProxy:
            return value.register if self._guards.numbers.is_own(value) else (value.value,)
        if known := self._guards.outside.get(id(value)):
            return known.operand
        if issubclass(kind, (type, types.ModuleType)):
            return (value,)
        if id(value) in self._made:
            return self._made[id(value)][1]
        base = base_of(kind)
        operand = self._create(value, base)
        operand = self._made.setdefault(id(value), (value, operand))[1]
        if base is not Tensor or self._tracer.is_new(value):
            self._fill(value, base, operand)
        return operand

    def _tuple(self, items: Any) -> Operand:
        operands = tuple(map(self.build, items))
        constants = [operand[0] for operand in operands if type(operand) is tuple]
        is_constant = len(constants) == len(operands)
        return (tuple(constants),) if is_constant else self.steps.keep(TUPLE, operands)

    def _create(self, value: Any, base: Any) -> Operand:
        kind, steps = type(value), self.steps
        if kind is SymInt:
            self.sizes.append(value)
            return steps.keep(SIZE_RESULT, ((len(self.sizes) - 1,),))
        if base is Tensor:
            self.tensors.append(value)
            return steps.keep(TENSOR_RESULT, ((kind,), (len(self.tensors) - 1,)))
        if base is tuple and not (kind is not tuple and _kinds.is_fixed(kind)):
            items = self._tuple(tuple.__iter__(value))
            return items if kind is tuple else steps.call(tuple.__new__, (kind,), items)
        if kind in (slice, types.MethodType):
            return steps.call(kind, *(self.build(getattr(value, x)) for x in _kinds.PARTS[kind]))
        if kind is frozenset:
            return steps.call(frozenset, self._tuple(value))
        if _kinds.is_array(kind) and value.base is None and value.dtype.kind in "biufc":
            return steps.call(kind.copy, (value,), ("K",))
        if base is deque:
            made = steps.call(deque.__new__, (kind,))
            steps.call(deque.__init__, made, ((),), (value.maxlen,))
            return made
        if base not in _REMADE:
            raise NotUnderstood(f"it returns or stores a new {kind.__name__}")
        return steps.call(base.__new__, (kind,))

    def _fill(self, value: Any, base: Any, operand: Operand) -> None:
        kind, steps = type(value), self.steps
        if base in DICTS:
            for key, item in items_of(value):
                steps.call(base.__setitem__, operand, self.build(key), self.build(item))
        elif base in COLLECTIONS:
            add = base.update if base is set else base.extend
            steps.call(add, operand, self._tuple(base.__iter__(value)))
        members = [DEFAULT_FACTORY] if base is defaultdict else []
        for member in members + _members_of(kind):
            item = self.build(get_member(member, value))
            steps.call(_set_member, (member,), operand, item)
        if kind.__dictoffset__ and kind is not types.MethodType and _instance_dict(value):
            if id(_instance_dict(value)) in self._made:
                raise NotUnderstood(f"it returns or stores a {kind.__name__} and its __dict__")
            attributes = steps.call(_instance_dict, operand)
            self._made[id(_instance_dict(value))] = _instance_dict(value), attributes
            self._fill(_instance_dict(value), dict, attributes)

    def replay_changes(self) -> bool:
        """Adds the steps for each object that was changed, and says whether there are any."""
        count = len(self.steps.list)
        for known in self._contents.changed:
            base = base_of(type(known.value))
            if base in DICTS:
                self._replay_dict(known, base)
            elif base in COLLECTIONS:
                self._replay_collection(known, base)
            for member in known.written:
                if type(member) in _kinds.MEMBERS:
                    value = get_member(member, known.value)
                    self._store(known, member, value, _set_member, (member,), known.operand)
        return len(self.steps.list) > count

    def _store(self, known: Outside, token: Any, value: Any, setter: Any, *place: Operand) -> None:
        if token in known.seen and known.seen[token] is value:
            return
        operand = self.build(value)
        if type(operand) is int or _kinds.is_number(type(value)):
            self._guards.expect_change(self._contents.path_of(known, token))
        self.steps.call(setter, *place, operand)

    def _replay_dict(self, known: Outside, base: Any) -> None:
        items = items_of(known.value)
        if known.is_rearranged:
            keys = [token_of(key) for key, _ in items]
            if keys[: len(known.before)] != [token_of(key) for key, _ in known.before]:
                self.steps.call(_refill, (base,), known.operand, self._tuple(items))
                return
        target = (known.owner,) if known.owner else known.operand
        if not known.is_rearranged:
            # In the order of the writes, which is the order of any keys that they add.
            items = [(key, dict.get(known.value, key, MISSING)) for key in _written_keys(known)]
        for key, value in items:
            if value is not MISSING:
                self._store(known, token_of(key), value, _setter_of(known), target, self.build(key))

    def _replay_collection(self, known: Outside, base: Any) -> None:
        items = list(base.__iter__(known.value))
        if known.is_rearranged:
            first = [
                known.seen.get(i, x) if base is list else x for i, x in enumerate(known.before)
            ]
            if _differ(items, first):
                self.steps.call(_refill, (base,), known.operand, self._tuple(items))
            return
        for index in known.written:
            if type(index) is int:
                self._store(known, index, items[index], list.__setitem__, known.operand, (index,))
        if known.appended:
            self.steps.call(base.extend, known.operand, self._tuple(known.appended))


def undo(contents: Contents) -> None:
    """Puts back what the trace changed, and for other threads' sake touches nothing else."""
    for known in reversed(contents.changed):
        value = known.value
        base: Any = base_of(type(value))
        for member, first in known.written.items():
            if type(member) in _kinds.MEMBERS:
                _set_member(member, value, first)
        if base in DICTS:
            _undo_dict(known, base)
        elif base is list and not (known.is_rearranged or known.written or known.is_open):
            _undo_appends(known)
        elif base in COLLECTIONS and _differ(base.__iter__(value), known.before):
            _refill(base, value, known.before)
    contents.changed.clear()


def _undo_appends(known: Outside) -> None:
    for item in reversed(known.appended):
        for index in range(list.__len__(known.value) - 1, len(known.before) - 1, -1):
            if list.__getitem__(known.value, index) is item:
                list.pop(known.value, index)
                break


def _undo_dict(known: Outside, base: Any) -> None:
    holder, first = known.value, dict(known.before)
    if known.is_rearranged and _differ(base.__iter__(holder), first):
        return _refill(base, holder, known.before)
    target, set_item = known.owner or holder, _setter_of(known)
    for key in (*_written_keys(known), *(first if known.is_open else ())):
        if key in first:
            if dict.get(holder, key, MISSING) is not first[key]:
                set_item(target, key, first[key])
        elif dict.__contains__(holder, key):
            (type.__delattr__ if known.owner else base.__delitem__)(target, key)
