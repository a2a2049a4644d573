"""What the xpu device promises beyond right numbers: errors, counters, caches and fusion."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import taper
from taper.testing import assert_close

nn = taper.nn


def run_python(program, **environment):
    done = subprocess.run(
        [sys.executable, "-c", "import taper\n" + program],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def error_of(statement, **environment):
    return run_python(
        f"try: {statement}\nexcept Exception as e: print(type(e).__name__, e)", **environment
    )


def test_devices_are_listed_and_named():
    assert taper.xpu.is_available()
    assert taper.xpu.get_device_properties("xpu:0").total_memory > 0
    assert taper.ones(1).xpu().device == taper.device("xpu", taper.xpu.current_device())
    with pytest.raises(RuntimeError, match="there is no xpu:"):
        taper.ones(1, device=f"xpu:{taper.xpu.device_count()}")


def test_without_a_driver_the_error_says_what_to_install(tmp_path):
    assert "pocl-opencl-icd" in error_of(
        "taper.ones(1, device='xpu')", OCL_ICD_VENDORS=str(tmp_path)
    )
    assert run_python("print(taper.xpu.is_available())", OCL_ICD_VENDORS=str(tmp_path)) == "False"


def test_float64_on_a_device_without_it_is_a_clear_error():
    message = error_of("taper.ones(3).double().xpu()", TAPER_XPU_FLOAT64="0")
    assert message.startswith("TypeError") and "needs float64" in message


def test_operators_on_float32_need_no_float64():
    run_python(Path(__file__).with_name("without_float64.py").read_text(), TAPER_XPU_FLOAT64="0")


def test_mixing_devices_is_an_error():
    with pytest.raises(RuntimeError, match=r"xpu:0 and cpu|cpu and xpu:0"):
        taper.ones(3, device="xpu") + taper.ones(3)


def test_memory_is_pooled_and_can_run_out():
    taper.empty(100_000, device="xpu")
    allocated, reserved = taper.xpu.memory_allocated(), taper.xpu.memory_reserved()
    again = taper.empty(99_000, device="xpu")
    assert taper.xpu.memory_allocated() >= allocated + again.nbytes
    assert taper.xpu.memory_reserved() == reserved
    del again
    taper.xpu.empty_cache()
    assert taper.xpu.memory_reserved() == taper.xpu.memory_allocated()
    with pytest.raises(taper.OutOfMemoryError, match="needs 4398046511104 bytes"):
        taper.empty(2**40, device="xpu")


def test_a_fault_in_the_data_is_raised_once_at_the_next_synchronisation():
    x = taper.ones(3, device="xpu")
    x[taper.tensor([1, 7], device="xpu")]
    with pytest.raises(IndexError, match="index 7 is out of bounds for dimension 0 with size 3"):
        taper.xpu.synchronize()
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        taper.fmod(x.long(), 0).cpu()
    with pytest.raises(taper.linalg.LinAlgError, match="order 1"):
        taper.linalg.cholesky(-x[:1, None]).cpu()
    assert x.tolist() == [1, 1, 1]


def test_a_round_trip_through_the_cpu_is_counted():
    x = taper.tensor([[2.0, 1, 0], [1, 3, 1], [0, 1, 4]])
    moved = x.xpu()
    before = taper.xpu.statistics()
    inverse = taper.linalg.inv(moved)
    after = taper.xpu.statistics()
    assert after.round_trips["lu"] == before.round_trips.get("lu", 0) + 1
    assert after.downloads > before.downloads
    assert_close(inverse.cpu(), taper.linalg.inv(x))


def test_kernels_are_cached_on_disk_and_damage_is_a_miss(tmp_path):
    program = """
last = [taper.ones(n, device="xpu").tolist()[-1] for n in (2, 500)]
print(*last, *taper.xpu.statistics()[5:7])"""
    assert run_python(program, TAPER_CACHE_DIR=str(tmp_path)) == "1.0 1.0 1 0"
    assert run_python(program, TAPER_CACHE_DIR=str(tmp_path)) == "1.0 1.0 0 1"
    (entry,) = (tmp_path / "kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:-10])
    assert run_python(program, TAPER_CACHE_DIR=str(tmp_path)) == "1.0 1.0 1 0"


def test_gradients_cross_devices():
    x = taper.tensor([1.0, 2.0], requires_grad=True)
    (x.xpu() * x.xpu()).cpu().sum().backward()
    assert_close(x.grad, taper.tensor([2.0, 4.0]))


def test_a_compiled_elementwise_chain_is_one_kernel_for_every_size():
    def chain(x, y, scale):
        return taper.where(x > 0, x.exp() * y, y.tanh() - x) * scale

    fast = taper.compile(chain, fullgraph=True)
    known = []
    for rows in (5, 300):
        x, y, scale = taper.randn(rows, 7), taper.randn(7), taper.tensor(rows / 10)
        moved = x.xpu(), y.expand(rows, 7).xpu(), scale
        launches = taper.xpu.statistics().launches
        got = fast(*moved)
        after = taper.xpu.statistics()
        assert after.launches == launches + 1
        known.append(after.kernels_compiled + after.kernels_loaded)
        assert_close(got.cpu(), chain(x, y, scale))
    assert known[0] == known[1]


def test_elementwise_work_fuses_into_the_reduction_that_reads_it():
    def distances(x, y):
        return (x[:, None] - y).square().sum(-1)

    x, y = taper.randn(30, 50), taper.randn(20, 50)
    moved = x.xpu(), y.xpu()
    launches = taper.xpu.statistics().launches
    got = taper.compile(distances, fullgraph=True)(*moved)
    assert taper.xpu.statistics().launches == launches + 1
    assert_close(got.cpu(), distances(x, y))


def test_a_compiled_function_follows_the_values_that_it_reads():
    def branching(x, total):
        total.add_(1)
        return x * x.max().item() if x.sum() > 0 else x - 1

    fast, total = taper.compile(branching), taper.zeros((), device="xpu")
    for number in (1.0, -1.0, 2.0, 1.0, -3.0):
        x = taper.full((3,), number)
        assert_close(fast(x.xpu(), total).cpu(), branching(x, taper.zeros(())))
    assert total.item() == 5


def test_a_region_with_more_operands_than_a_kernel_takes():
    rows = taper.randn(150, 9)
    fast = taper.compile(lambda *terms: (sum(terms), sum(terms).amax()), fullgraph=True)
    total, largest = fast(*[row.xpu() for row in rows])
    assert_close((total.cpu(), largest.cpu()), (sum(rows), sum(rows).amax()))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_training_step_matches_the_cpu_and_needs_no_transfer(compiled):
    def train(device):
        taper.manual_seed(0)
        layers = (
            nn.Conv2d(1, 6, 3),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(0.1),
            nn.Linear(54, 5),
        )
        model = nn.Sequential(*layers).to(device)
        optimiser = taper.optim.AdamW(model.parameters(), lr=0.01)
        images, labels = taper.randn(8, 1, 8, 8).to(device), taper.randint(5, (8,)).to(device)

        order = taper.randperm(8).to(device)

        def step(batch):
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            loss.backward()
            optimiser.step()
            return loss.detach()

        step = taper.compile(step) if compiled else step
        before, losses = taper.xpu.statistics(), []
        for start in range(4):
            optimiser.param_groups[0]["lr"] *= 0.9
            losses.append(step(order[start : start + 5]))
        assert taper.xpu.statistics()[:4] == before[:4]
        return [loss.item() for loss in losses]

    assert train("xpu") == pytest.approx(train("cpu"), rel=1e-4)
