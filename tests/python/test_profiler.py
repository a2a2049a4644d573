import gzip
import json
import sys
import threading

import pytest

import taper
from taper import nn
from taper.profiler import profile, record_function, schedule, tensorboard_trace_handler


def by_key(run, **options):
    return {row.key: row for row in run.key_averages(**options)}


def test_operators_have_their_flops_bytes_and_shapes():
    a, b = taper.ones(8, 16), taper.ones(16, 4)
    with profile(record_shapes=True) as run, record_function("region"):
        for _ in range(3):
            (a @ b).size()
    rows = by_key(run, group_by_input_shape=True)
    assert rows.keys() == {"region", "matmul"}
    product, region = rows["matmul"], rows["region"]
    assert (product.count, product.flops, product.cpu_memory_usage) == (3, 3 * 1024, 3 * 128)
    assert product.input_shapes == [[8, 16], [16, 4]]
    assert (region.flops, region.self_flops) == (3 * 1024, 0)
    parts = region.self_cpu_time_total + product.cpu_time_total
    assert region.cpu_time_total == pytest.approx(parts)


@pytest.mark.parametrize("size", [8, 1024])
def test_flops_are_those_that_fake_tensors_count_however_the_work_is_fused(size):
    def step(x):
        return nn.functional.layer_norm(nn.functional.softplus(x @ x.T), [len(x)]).softmax(1)

    with taper.FakeTensorMode() as fake:
        x = taper.empty(size, 4)
        fake.reset_statistics()
        step(x)
    x = taper.randn(size, 4)
    with profile() as run:
        step(x)
    assert sum(event.self_flops for event in run.events()) == pytest.approx(fake.flops, rel=0.3)


def test_backward_belongs_to_the_module_and_line_of_its_forward():
    model = nn.Sequential(nn.Linear(4, 8, bias=False), nn.ModuleDict())
    model[1].inner = nn.Linear(8, 2, bias=False)
    model[1].forward = lambda x: model[1].inner(x)
    x = taper.ones(5, 4)
    with profile(with_modules=True) as run:
        y, line = model(x), sys._getframe().f_lineno
        y.sum().backward()
    rows = by_key(run, by="module")
    assert rows["Sequential.0"].flops == 2 * (2 * 5 * 4 * 8)
    assert rows["Sequential.1.inner"].flops == 3 * (2 * 5 * 8 * 2)
    assert by_key(run, by="source")[f"{__file__}:{line}"].flops == rows["Sequential.0"].flops


def test_a_compiled_function_shows_its_kernels_and_is_not_traced_again():
    @taper.compile(fullgraph=True)
    def function(x):
        with record_function("inside"):
            return (x.sin() * x).sum()

    x = taper.ones(100, requires_grad=True)
    function(x).backward()
    with profile(with_stack=True) as run:
        function(x).backward()
    assert (function.trace_count(), function._body_count()) == (1, 0)
    kernels = [event for event in run.events() if event.category == "kernel"]
    assert "sin" in kernels[0].name and kernels[0].cpu_parent.flops >= 300
    assert kernels[0].source.startswith(__file__)
    assert kernels[-1].cpu_parent.cpu_parent.category == "backward"


def test_tracing_under_a_profile_still_gives_one_program():
    function = taper.compile(lambda x: x.exp() + 1, fullgraph=True)
    with profile(with_stack=True) as run:
        results = [function(taper.zeros(2)).tolist() for _ in range(3)]
    assert results == [[2, 2]] * 3 and by_key(run)["compiled"].count == 3


@pytest.mark.parametrize("suffix", [".json", ".json.gz"])
def test_the_trace_is_json_whatever_the_names(tmp_path, suffix):
    name = 'a "quoted" \\ name\n' + "é" * 80
    with profile() as run, record_function(name):
        taper.ones(1000).sin()
    run.export_chrome_trace(path := tmp_path / f"trace{suffix}")
    data = path.read_bytes()
    events = json.loads(gzip.decompress(data) if suffix.endswith("gz") else data)["traceEvents"]
    outer, *inner = (event for event in events if event["ph"] == "X")
    assert outer["name"] == name and [event["name"] for event in inner] == ["ones", "sin"]
    assert all(
        outer["ts"] <= e["ts"] <= e["ts"] + e["dur"] <= outer["ts"] + outer["dur"] for e in inner
    )
    assert any(event["ph"] == "C" and event["args"]["bytes"] >= 4000 for event in events)
    lines = run.key_averages().table(sort_by="cpu_time_total", row_limit=2).splitlines()
    assert len(lines) == 5 and lines[2].startswith('a "quoted"') and len(lines[2]) == len(lines[0])


def test_a_schedule_records_the_last_steps_of_each_cycle(tmp_path):
    seen, write = [], tensorboard_trace_handler(str(tmp_path))

    def ready(run):
        seen.append([event.name for event in run.events() if event.name.isdigit()])
        write(run)

    plan = schedule(skip_first=1, wait=1, warmup=1, active=2, repeat=2)
    with profile(schedule=plan, on_trace_ready=ready) as run:
        for step in range(12):
            with record_function(str(step)):
                pass
            run.step()
    assert seen == [["3", "4"], ["7", "8"]] and len(list(tmp_path.iterdir())) == 2


def test_ranges_may_overlap_outlast_the_profile_and_be_on_other_threads():
    first, second, before = map(record_function, ("first", "second", "before"))
    before.__enter__()
    with profile() as run:
        first.__enter__(), second.__enter__(), first.__exit__(), before.__exit__()
        worker = threading.Thread(target=record_function("worker")(lambda: taper.ones(1)))
        worker.start(), worker.join()
    second.__exit__()
    events = {event.name: event for event in run.events()}
    assert events.keys() == {"first", "second", "worker", "ones"}
    assert events["worker"].thread == events["ones"].thread != events["first"].thread


def test_misuse_is_named():
    with profile() as run:
        with pytest.raises(RuntimeError, match="another profile"):
            profile().start()
        with pytest.raises(RuntimeError, match="has stopped"):
            run.events()
    with pytest.raises(ValueError, match="with_stack"):
        run.key_averages(by="module")
    with pytest.raises(ValueError, match="sort_by"):
        run.key_averages().table(sort_by="speed")
