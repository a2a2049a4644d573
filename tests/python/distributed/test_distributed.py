import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import taper
from taper import distributed as dist

ROOT = Path(__file__).resolve().parents[3]
LIBRARY = min(ROOT.glob("build*/libtaper.so"))
needs_mpi = pytest.mark.skipif(not dist.is_available(), reason="built without MPI")
# Shared memory and loopback only.
LOCAL = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_mtl": "^ofi,psm,psm2",
    "OMPI_MCA_osc": "sm",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


def run(*command, **variables):
    environment = {**os.environ, **LOCAL, **variables}
    environment.pop("OMP_NUM_THREADS", None)
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)


def mpirun(ranks, *command):
    return run(
        "mpirun",
        "--timeout",
        "200",
        "--oversubscribe",
        "--bind-to",
        "none",
        "-n",
        str(ranks),
        *command,
    )


def run_scenario(ranks, scenario):
    return mpirun(ranks, sys.executable, Path(__file__).with_name("ranks.py"), scenario)


@needs_mpi
@pytest.mark.parametrize("ranks", [2, 4])
def test_collectives_and_the_weights_of_one_process(ranks):
    done = run_scenario(ranks, "healthy")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("finished") == ranks


@needs_mpi
def test_messages_and_groups():
    done = run_scenario(3, "messages_and_groups")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("finished") == 3


@needs_mpi
@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")
def test_an_xla_device_for_each_rank(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=2")
    done = run_scenario(2, "on_xla")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("finished") == 2


@needs_mpi
def test_tensors_that_take_several_messages():
    done = run_scenario(2, "long_messages")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("finished") == 2


@needs_mpi
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("killed", "signal 9"),
        ("killed_in_backward", "signal 9"),
        ("raises", "ZeroDivisionError"),
        ("leaves", "rank 1 called exit"),
        ("stuck", "timed out after 3"),
        ("other_shape", "rank 1 called all_reduce(f32[2, 2]"),
    ],
)
def test_a_faulty_rank_ends_the_job(fault, message):
    done = run_scenario(2, fault)
    assert done.returncode != 0
    assert message in done.stdout + done.stderr
    assert "finished" not in done.stdout
    assert "time limit" not in done.stdout + done.stderr


@needs_mpi
def test_cpp_ranks_train_one_model():
    program = LIBRARY.parent / "examples" / "data_parallel"
    done = mpirun(2, program)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2 ranks" in done.stdout


@needs_mpi
def test_a_process_without_mpirun_is_a_world_of_one():
    program = "from taper.distributed import *; init_process_group(); print(get_world_size())"
    done = run(sys.executable, "-c", program)
    assert (done.returncode, done.stdout) == (0, "1\n"), done.stderr


@needs_mpi
def test_a_process_from_another_launcher_does_not_train_alone():
    program = "import taper; taper.distributed.init_process_group('gloo')"
    done = run(sys.executable, "-c", program, RANK="0", WORLD_SIZE="2")
    assert done.returncode != 0
    assert "Start the program with mpirun" in done.stderr


@needs_mpi
@pytest.mark.parametrize("variable", ["PMI_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_a_process_from_the_launcher_of_another_mpi_does_not_train_alone(variable):
    program = "import taper; taper.distributed.init_process_group()"
    for command in [(sys.executable, "-c", program), (LIBRARY.parent / "examples/data_parallel",)]:
        done = run(*command, **{variable: "4"})
        assert done.returncode != 0
        assert "the launcher started 4 processes" in done.stdout + done.stderr
    assert run(sys.executable, "-c", program, **{variable: "1"}).returncode == 0


def test_without_the_plugin_it_says_what_to_install(tmp_path):
    program = "import taper.distributed as d; print(d.is_available()); d.init_process_group()"
    done = run(sys.executable, "-c", program, LD_PRELOAD=shutil.copy(LIBRARY, tmp_path))
    assert done.stdout == "False\n"
    assert "libopenmpi-dev" in done.stderr


def test_calls_need_a_group():
    assert not dist.is_initialized()
    for call in (dist.get_rank, dist.barrier, lambda: dist.all_reduce(taper.ones(1))):
        with pytest.raises(ValueError, match="init_process_group"):
            call()
