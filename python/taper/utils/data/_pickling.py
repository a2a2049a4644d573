"""Pickles for the pipes between a loader and its workers."""

import io
import pickle
from typing import Any

from ..._C import Tensor, _internal
from ..._storage import _plain, _state, _with_class


class _Pickler(pickle.Pickler):
    """A tensor's own pickle has all of its storage, which for one example may be the dataset."""

    def reducer_override(self, item: Any) -> Any:
        if not isinstance(item, Tensor) or type(item).__reduce_ex__ is not Tensor.__reduce_ex__:
            return NotImplemented
        plain = _plain(item)
        # Each repeated element goes once.
        distinct = plain[tuple(slice(None if step else 1) for step in plain.stride())]
        whole = _internal._whole_storage(plain)
        if whole is None or len(whole[0]) <= distinct.nbytes:
            return NotImplemented
        elements = distinct.clone().expand(plain.shape)
        attributes, slots = _state(item)
        state = (attributes or None, slots) if slots else attributes or None
        return _with_class, (type(item), elements, item.requires_grad), state


def dump(item: object, header: bytes = b"") -> bytes:
    """The header, and a pickle in which no tensor takes more room than its own elements."""
    buffer = io.BytesIO()
    buffer.write(header)
    _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(item)
    return buffer.getvalue()
