"""Descriptions of how a tensor would be spread over ranks, which libraries make as they load."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Placement:
    pass


@dataclasses.dataclass(frozen=True)
class Replicate(Placement):
    pass


@dataclasses.dataclass(frozen=True)
class Shard(Placement):
    dim: int


@dataclasses.dataclass(frozen=True)
class Partial(Placement):
    reduce_op: str = "sum"
