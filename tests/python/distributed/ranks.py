"""What the ranks run: `mpirun -n N python ranks.py SCENARIO`."""

import copy
import datetime
import os
import signal
import sys
import time

import pytest

import taper
from taper import distributed as dist
from taper import nn
from taper.nn.parallel import DistributedDataParallel
from taper.testing import assert_close
from taper.utils.checkpoint import checkpoint
from taper.utils.data import DistributedSampler


def check_sync_batch_norm():
    taper.manual_seed(0)
    whole = (taper.randn(size * (size + 1) // 2, 3, 2, dtype=taper.float64) + 5).requires_grad_()
    plain = nn.Sequential(nn.BatchNorm1d(3, momentum=None)).double()
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain))
    own = slice(rank * (rank + 1) // 2, (rank + 1) * (rank + 2) // 2)
    expected, got = plain(whole), synced(whole[own])
    assert_close(got, expected[own])
    slopes = [taper.autograd.grad(y.sin().sum(), whole)[0][own] for y in (got, expected)]
    assert_close(*slopes)
    assert_close(synced.state_dict(), plain.state_dict())


def check_collectives():
    def of_rank(r, dtype=taper.float32):
        return (taper.arange(6).reshape(2, 3) * 20 + r).to(dtype)

    for dtype in (
        taper.uint8,
        taper.int16,
        taper.int64,
        taper.bfloat16,
        taper.float64,
        taper.complex64,
    ):
        everyone = taper.stack([of_rank(r, dtype) for r in range(size)])
        total = of_rank(rank, dtype)
        dist.all_reduce(total.t())
        assert_close(total, everyone.sum(0).to(dtype))
        dist.broadcast((sent := of_rank(rank, dtype)), size - 1)
        assert_close(sent, everyone[-1])
        parts = [taper.empty_like(sent) for _ in range(size)]
        dist.all_gather(parts, of_rank(rank, dtype))
        assert_close(taper.stack(parts), everyone)
        dist.all_gather_into_tensor((joined := sent.new_empty(2 * size, 3)), parts[rank])
        assert_close(joined, taper.cat(parts))
        dist.reduce_scatter(sent, parts)
        assert_close(sent, parts[rank] * size)
        dist.reduce_scatter_tensor(total, joined)
        assert_close(total, sent)

    op = dist.ReduceOp
    for how, expected in [
        (op.AVG, (size + 1) / 2),
        (op.MAX, size),
        (op.MIN, 1),
        (op.PRODUCT, {2: 2, 4: 24}[size]),
    ]:
        value = taper.tensor(rank + 1.0, device="lazy")
        assert dist.all_reduce(value, how, async_op=True).wait()
        assert value.item() == expected
    for how in (op.MIN, op.MAX):
        for dtype in (taper.float32, taper.float64):
            one_nan = taper.ones(size, dtype=dtype)
            one_nan[rank] = taper.nan
            dist.all_reduce(one_nan, how)
            assert one_nan.isnan().all()
    dist.all_reduce((flags := taper.tensor([rank == 0, True, False])), op.MIN)
    assert flags.tolist() == [False, True, False]
    dist.all_reduce(taper.empty(0))
    dist.all_gather_object((objects := [None] * size), {"rank": rank})
    assert objects == [{"rank": r} for r in range(size)]

    dist.reduce((own := taper.tensor([rank + 1.0])), dst=1)
    assert own.item() == (size * (size + 1) / 2 if rank == 1 else rank + 1)
    parts = [taper.zeros(2) for _ in range(size)] if rank == 0 else None
    dist.gather(taper.full((2,), 10.0 * rank), parts)
    dist.scatter((own := taper.ones(2)), parts and parts[::-1])
    assert own.tolist() == [10 * (size - 1 - rank)] * 2
    dist.gather_object(rank, (objects := [None] * size if rank == 1 else None), dst=1)
    assert objects == (list(range(size)) if rank == 1 else None)

    # After a disagreement the ranks are still in step.
    with pytest.raises(RuntimeError, match=r"rank 0 called all_reduce\(f32\[2\].*f32\[3\]"):
        dist.all_reduce(taper.ones(2 + rank))
    with pytest.raises(RuntimeError, match="barrier"):
        dist.broadcast(value, 0) if rank else dist.barrier()
    with pytest.raises(RuntimeError, match="disagree"):
        DistributedDataParallel(nn.Linear(2, 2 + rank))
    with pytest.raises(ValueError, match="AVG"):
        dist.all_reduce(taper.tensor(1), op.AVG)

    def summed(x):
        dist.all_reduce(y := x * 2)
        return y

    compiled = taper.compile(summed)
    assert [compiled(taper.tensor(x)).item() for x in (1.0, 2.0, 3.0)] == [
        2 * size * x for x in (1, 2, 3)
    ]
    with pytest.raises(RuntimeError, match="graph cannot hold"):
        taper.compile(summed, fullgraph=True)(taper.ones(1))


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.shared, self.rare, self.never = (nn.Linear(3, 3) for _ in range(4))
        self.register_buffer("offset", taper.randn(3))

    def forward(self, x, takes_rare, checkpoints=False):
        x = self.first(x + self.offset).tanh()
        for _ in range(2):
            x = checkpoint(self.shared, x, use_reentrant=True) if checkpoints else self.shared(x)
        return self.rare(x) if takes_rare else x


def check_training(compiles=None, checkpoints=False, **options):
    taper.manual_seed(0)
    whole, data = Branching().double(), taper.randn(3, 2, size, 5, 3, dtype=taper.float64)
    taper.manual_seed(rank)
    own = Branching().double()
    model = DistributedDataParallel(taper.compile(own, disable=compiles != "module"), **options)
    optimisers = [taper.optim.AdamW(each.parameters(), lr=0.05) for each in (whole, own)]

    @taper.compile(disable=compiles != "step")
    def step(early, late):
        with model.no_sync():
            model(early, rank == 1, checkpoints).square().mean().backward()
        model(late, False, checkpoints).square().mean().backward()
        optimisers[1].step()
        optimisers[1].zero_grad()

    for early, late in data:
        step(early[rank], late[rank])
        outputs = taper.stack([whole(early[r], r == 1) for r in range(size)])
        (outputs.square().mean() + whole(late, False).square().mean()).backward()
        optimisers[0].step()
        optimisers[0].zero_grad()
    assert_close(own.state_dict(), whole.state_dict(), rtol=1e-9, atol=1e-10)


def check_overlap_and_recovery():
    model = copy.deepcopy(
        DistributedDataParallel(nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1)), bucket_cap_mb=1e-6)
    )
    events = []
    model.module[1].weight.register_post_accumulate_grad_hook(lambda _: events.append("last layer"))
    x = taper.ones(1, requires_grad=True) * rank
    handle = x.register_hook(lambda _: events.append("input") or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model(x).backward(retain_graph=True)
    assert events == ["last layer", "input"]
    handle.remove()
    model.zero_grad()
    (model(x) * rank).backward()
    assert model.module[1].bias.grad.item() == (size - 1) / 2


def check_two_wrappers_in_one_backward():
    taper.manual_seed(0)
    wholes = nn.Sequential(Branching(), Branching()).double()
    wholes[0].never = wholes[1].never = None
    owns, data = copy.deepcopy(wholes), taper.randn(size, 5, 3, dtype=taper.float64)

    def loss(first, second, r):
        return second(first(data[r], True), r == 0).square().mean()

    loss(*(wrappers := [DistributedDataParallel(own) for own in owns]), rank).backward()
    (sum(loss(*wholes, r) for r in range(size)) / size).backward()
    for wrapper, whole in zip(wrappers, wholes):
        assert_close(*([x.grad for x in each.parameters()] for each in (wrapper, whole)))


def check_a_parameter_that_is_unfrozen_later():
    layer = nn.Linear(1, 1)
    layer.bias.requires_grad_(False)
    model = DistributedDataParallel(layer)
    layer.bias.requires_grad_()
    (model(taper.ones(1)) * rank).backward()
    assert layer.bias.grad.item() == layer.weight.grad.item() == (size - 1) / 2


def check_parameters_that_change_after_wrapping():
    def check(model, scale=1.0):
        model.zero_grad()
        x = taper.full((1,), scale * rank, dtype=model.module[0].weight.dtype)
        model(x).backward()
        for each in model.parameters():
            for value in (each.detach(), each.grad):
                dist.all_gather((parts := [value.clone() for _ in range(size)]), value)
                assert all(taper.equal(part, value) for part in parts)
        return model.module[0].weight.grad.item()

    taper.manual_seed(rank)
    model = DistributedDataParallel(nn.Sequential(nn.Linear(1, 1)))
    check(model)
    model.load_state_dict(copy.deepcopy(model.state_dict()), assign=True)
    assert check(model) == (size - 1) / 2
    # float32 would round this away.
    assert check(model.double(), 1 + 2**-40) == (1 + 2**-40) * (size - 1) / 2
    model.module.append(nn.Linear(1, 1).double())
    check(model)

    model.zero_grad()
    doubled = {name: each * 2 for name, each in model.named_parameters()}
    (taper.func.functional_call(model, doubled, taper.ones(1).double()) * rank).backward()
    assert model.module[1].bias.grad.item() == size - 1


def check_on_xpu():
    taper.manual_seed(0)
    whole, data = nn.Linear(3, 2), taper.randn(size, 5, 3)
    model = DistributedDataParallel(copy.deepcopy(whole).to("xpu:0"), device_ids=[0])
    model(data[rank]).square().mean().backward()
    whole(data).square().mean().backward()
    assert_close(model.module.weight.grad, whole.weight.grad.to("xpu:0"))
    with pytest.raises(ValueError, match="must name the one device"):
        DistributedDataParallel(whole, device_ids=[0])


def on_xla():
    taper.manual_seed(0)
    whole, device = nn.Linear(3, 2), rank % taper.xla.device_count()
    model = DistributedDataParallel(copy.deepcopy(whole).to(f"xla:{device}"), device_ids=[device])
    optimizers = [taper.optim.Adam(each.parameters(), 0.1) for each in (model, whole)]
    compiles = []
    for _ in range(6):
        data = taper.randn(size, 5, 3)
        for each, batch, optimizer in zip((model, whole), (data[rank], data), optimizers):
            optimizer.zero_grad()
            each(batch).square().mean().backward()
            optimizer.step()
        taper.xla.mark_step()
        compiles.append(taper.xla.compile_count())
    assert compiles[2] == compiles[-1]
    assert_close(model.module.weight, whole.weight.to(f"xla:{device}"))


def healthy():
    cores = len(os.sched_getaffinity(0))
    assert taper.get_num_threads() == max(cores // size, 1)
    assert dist.get_node_local_rank() == int(os.environ["LOCAL_RANK"]) == rank
    assert list(DistributedSampler(range(8), shuffle=False)) == list(range(rank, 8, size))
    check_collectives()
    check_sync_batch_norm()
    check_training()
    check_training(bucket_cap_mb=1e-5, checkpoints=True)
    check_training(bucket_cap_mb=1e-4, compiles="module")
    check_training(compiles="step")
    check_overlap_and_recovery()
    check_two_wrappers_in_one_backward()
    check_a_parameter_that_is_unfrozen_later()
    check_parameters_that_change_after_wrapping()
    if size == 2:
        check_on_xpu()
        dist.destroy_process_group()


def long_messages():
    """Tensors of more elements than go in one of MPI's messages."""
    count = int(os.environ.get("TAPER_TEST_MESSAGE", 2**24 + 251))
    pattern = taper.arange(251, dtype=taper.uint8).repeat(count // 251 + 1)[:count]

    module = nn.Linear(1, 1)
    module.register_buffer("long", pattern + rank)
    assert taper.equal(DistributedDataParallel(module).module.long, pattern)
    del module
    if count > 2**30:
        return

    dist.all_gather_into_tensor((everyone := pattern.new_empty(size, count)), pattern + rank)
    assert all(taper.equal(everyone[r], pattern + r) for r in range(size))
    dist.reduce_scatter_tensor((own := taper.empty_like(pattern)), everyone + rank)
    assert taper.equal(own, (pattern + rank) * size + sum(range(size)))
    dist.all_reduce(own := pattern + rank)
    assert taper.equal(own, pattern * size + sum(range(size)))


def messages_and_groups():
    after, before = (rank + 1) % size, (rank - 1) % size
    got, long = taper.empty(2, 3).T, taper.empty(100_000)
    sends = [dist.isend(taper.full_like(x, rank), after, tag=x.ndim) for x in (long, got)]
    assert dist.recv(got, tag=2) == before and (got == before).all()
    assert dist.irecv(long, before, tag=1).wait() and (long == before).all()
    assert all(work.wait() for work in sends)
    for length in (1, 50_000):
        work = dist.isend(taper.ones(length), after)
        with pytest.raises(RuntimeError, match=r"recv: the tensor is f32\[2\]"):
            dist.recv(taper.empty(2), before)
        work.wait()

    outputs = [taper.empty(other + 1) for other in range(size)]
    dist.all_to_all(outputs, [taper.full([rank + 1], 10.0 * rank + r) for r in range(size)])
    assert [x.tolist() for x in outputs] == [[10 * r + rank] * (r + 1) for r in range(size)]
    dist.all_to_all_single(row := taper.empty(size), taper.arange(size) + 10.0 * rank)
    assert row.tolist() == [10 * r + rank for r in range(size)]

    group, x = dist.new_group([2, 1]), taper.tensor([rank])
    assert (dist.get_rank(group), dist.get_world_size(group)) == [(-1, -1), (0, 2), (1, 2)][rank]
    if rank > 0:
        dist.all_gather_object(names := [], str(rank), group)
        dist.broadcast(y := x.clone(), 2, group)
        dist.all_reduce(x, group=group)
        assert (names, x, y) == (["1", "2"], 3, 2)
    else:
        with pytest.raises(ValueError, match="not in this group"):
            dist.all_reduce(x, group=group)
    dist.all_reduce(x)
    assert x == 6


FAULTS = {
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "raises": lambda: 1 / 0,
    "leaves": sys.exit,
    "stuck": lambda: time.sleep(1000),
    "other_shape": lambda: dist.all_reduce(taper.ones(2, 2)),
}

if __name__ == "__main__":
    scenario = sys.argv[1]
    dist.init_process_group(
        "mpi", timeout=datetime.timedelta(seconds=3 if scenario == "stuck" else 600)
    )
    rank, size = dist.get_rank(), dist.get_world_size()
    if scenario == "healthy":
        healthy()
    elif scenario == "messages_and_groups":
        messages_and_groups()
    elif scenario == "on_xla":
        on_xla()
    elif scenario == "long_messages":
        long_messages()
    elif scenario == "killed_in_backward":
        model = DistributedDataParallel(nn.Linear(2, 2))
        x = taper.ones(2, requires_grad=True)
        x.register_hook(lambda _: FAULTS["killed"]() if rank == 1 else None)
        model(x * 2).sum().backward()
        dist.barrier()
    else:
        if rank == 1:
            FAULTS[scenario]()
        dist.all_reduce(taper.ones(4))
    print("finished", flush=True)
