"""What taper assumes of the LAPACK that it finds, and leaves to its other users."""

import pytest

import taper
from taper import linalg


@pytest.fixture
def openblas(mock_library):
    def build(parallel, config):
        return mock_library(
            "mock_openblas.cpp", "libopenblas.so.0", PARALLEL=parallel, CONFIG=f'"{config}"'
        )

    return build


BATCH = """
import ctypes, taper
taper.set_num_threads(8)
taper.linalg.cholesky(taper.eye(64).expand(64, 64, 64))
library = ctypes.CDLL("libopenblas.so.0")
"""


@pytest.mark.parametrize(
    ("parallel", "config", "callers"), [(0, "SINGLE_THREADED", 1), (1, "MAX_THREADS=3", 3)]
)
def test_openblas_gets_no_more_callers_than_it_can_take(
    openblas, run_python, parallel, config, callers
):
    seen = run_python(BATCH + "print(library.seen_callers())", **openblas(parallel, config))
    assert int(seen) == callers


@pytest.mark.parametrize("parallel", [1, 2], ids=["pthreads", "OpenMP"])
def test_openblas_has_one_thread_only_during_our_calls(openblas, run_python, parallel):
    program = BATCH + (
        "print(library.seen_threads(), library.openblas_get_num_threads(),"
        " library.omp_get_max_threads())"
    )
    assert run_python(program, **openblas(parallel, "MAX_THREADS=64")).split() == ["1", "4", "4"]


@pytest.mark.parametrize("first", ["taper", "the program"])
def test_the_real_openblas_keeps_its_threads_for_its_other_users(run_python, first):
    ours = "taper.linalg.svd(taper.randn(200, 200))"
    theirs = "library = ctypes.CDLL('libopenblas.so.0')"
    program = f"""
import ctypes, taper
{ours if first == "taper" else theirs}
{theirs if first == "taper" else ours}
a, c = taper.ones(300, 300), taper.empty(300, 300)
p, one, zero = lambda x: ctypes.c_void_p(x.data_ptr()), ctypes.c_float(1), ctypes.c_float(0)
library.cblas_sgemm(101, 111, 111, 300, 300, 300, one, p(a), 300, p(a), 300, zero, p(c), 300)
assert (c == 300).all()
print(library.openblas_get_num_threads())
"""
    alone = f"import ctypes; {theirs}; print(library.openblas_get_num_threads())"
    assert run_python(program) == run_python(alone)


@pytest.mark.parametrize("moment", ["PIPE_WHILE_LOADING", "PIPE_WHILE_LOCKED"])
def test_a_child_that_is_forked_during_a_first_call_can_call(openblas, run_python, moment):
    program = f"""
import os, signal, threading, taper
cholesky, a = taper.linalg.cholesky, taper.eye(300)
reader, writer = os.pipe()
os.environ["{moment}"] = str(writer)
threading.Thread(target=cholesky, args=[a]).start()
os.read(reader, 1)
if os.fork() == 0:
    signal.alarm(30)
    cholesky(a)
    os._exit(0)
assert os.wait()[1] == 0
"""
    run_python(program, **openblas(1, "MAX_THREADS=64"))


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (linalg.eigh, (32_767, 32_767), taper.float32),
        (linalg.svd, (26_754, 26_754), taper.float32),
        (linalg.svd, (20_724, 20_724), taper.complex64),
    ],
)
def test_a_workspace_that_lapack_cannot_address_is_refused(function, shape, dtype):
    with pytest.raises(RuntimeError, match=f"{function.__name__}.*{shape[0]} x .*workspace"):
        function(taper.ones((), dtype=dtype).expand(shape))


def test_qr_of_a_matrix_whose_best_workspace_overflows():
    a = taper.ones(()).expand(1, 2**26 + 1)
    reflectors, scales = taper.geqrf(a)
    assert scales.tolist() == [0]
    assert taper.equal(reflectors, a)


@pytest.mark.parametrize(("spare_mib", "outcome"), [(100, "refused"), (600, "solved")])
def test_a_limit_on_address_space_does_not_hang_openblas(run_python, spare_mib, outcome):
    program = f"""
import resource, signal, taper
taper.set_num_threads(8)
a = taper.randn(16, 200, 200).exp()
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + ({spare_mib} << 20),) * 2)
signal.alarm(60)
try:
    taper.linalg.qr(a)
    print("solved")
except RuntimeError:
    print("refused")
"""
    assert run_python(program, OPENBLAS_NUM_THREADS="2", MALLOC_ARENA_MAX="1").strip() == outcome
