"""The Jacobian of a seven-joint arm's inverse dynamics, 7 x 21 in float64, as deployed code.

It needs casadi, clang++ and Ceres's headers. Everything is timed from C++, on one thread.
"""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import casadi
import numpy as np

import taper
from taper import export, func

ROOT = Path(__file__).resolve().parent.parent
RANDOM = np.random.default_rng(0)


def random_link() -> tuple[Any, ...]:
    """A frame, an offset, a centre of mass, an inertia and a mass."""
    frame, spread = np.linalg.qr(RANDOM.normal(size=(3, 3)))[0], RANDOM.normal(size=(3, 3))
    offset, centre = 0.2 * RANDOM.normal(size=(2, 3))
    inertia = 0.01 * (spread @ spread.T + np.eye(3))
    return frame * np.linalg.det(frame), offset, centre, inertia, RANDOM.uniform(1, 4, 1)


LINKS = [random_link() for _ in range(7)]
# The parts of a rotation about z that go with the cosine, the sine and 1.
TURN = np.diag([1.0, 1, 0]), np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 0]]), np.diag([0.0, 0, 1])


def torques(state: Any, array: Callable[..., Any], cross: Any, library: Any) -> list[Any]:
    """Recursive Newton-Euler, from the joints' angles, speeds and accelerations."""
    z = array(np.array([0.0, 0, 1]))
    spin, rate, acceleration, links = 0 * z, 0 * z, 9.81 * z, []
    for i, link in enumerate(LINKS):
        offset, centre, inertia = map(array, link[1:4])
        c, s, one = (array(link[0] @ part) for part in TURN)
        turn = c * library.cos(state[i]) + s * library.sin(state[i]) + one
        acceleration = turn.T @ (
            acceleration + cross(rate, offset) + cross(spin, cross(spin, offset))
        )
        carried, joint = turn.T @ spin, z * state[7 + i]
        spin, rate = carried + joint, turn.T @ rate + cross(carried, joint) + z * state[14 + i]
        force = (acceleration + cross(rate, centre) + cross(spin, cross(spin, centre))) * link[
            4
        ].item()
        moment = inertia @ rate + cross(spin, inertia @ spin) + cross(centre, force)
        links.append((turn, offset, force, moment))
    found, force, moment = [], 0 * z, 0 * z
    for turn, offset, own_force, own_moment in reversed(links):
        force, moment = force + own_force, moment + own_moment
        found.append(moment[2])
        force = turn @ force
        moment = turn @ moment + cross(offset, force)
    return found[::-1]


def write_sources(folder: Path) -> None:
    """taper's files and C, CasADi's C, and the links."""

    def dynamics(state: taper.Tensor) -> taper.Tensor:
        return taper.stack(torques(state, taper.tensor, taper.linalg.cross, taper))

    for mode in func.jacfwd, func.jacrev:
        program = export.export(mode(dynamics), (taper.zeros(21, dtype=taper.float64),))
        export.save(program, folder / mode.__name__)
    (folder / "taper.c").write_text(export.to_c(program, "by_taper"))

    state = casadi.SX.sym("state", 21)
    jacobian = casadi.jacobian(
        casadi.vertcat(*torques(state, casadi.DM, casadi.cross, casadi)), state
    )
    generator = casadi.CodeGenerator("casadi.c")
    generator.add(casadi.Function("by_casadi", [state], [casadi.densify(casadi.cse(jacobian)).T]))
    generator.generate(f"{folder}/")

    rows = [", ".join(repr(x.item()) for part in link for x in part.ravel()) for link in LINKS]
    (folder / "links.c").write_text("const double links[7][25] = {{" + "}, {".join(rows) + "}};")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_sources(folder)

        def run(command: str) -> str:
            return subprocess.check_output(command.split(), cwd=folder, text=True)

        run("cc -O2 -march=native -c taper.c casadi.c links.c")
        run(
            f"clang++ -std=c++20 -O3 -march=native -DNDEBUG {ROOT}/benchmarks/deployment.cpp "
            f"taper.o casadi.o links.o -I{ROOT}/include -I/usr/include/eigen3 -L{ROOT}/build "
            f"-Wl,-rpath,{ROOT}/build -ltaper"
        )
        rows = [line.split("\t") for line in run("./a.out jacfwd jacrev").splitlines()]
    print("| Form | µs |\n| --- | --- |")
    for form, microseconds, *jacobian in rows:
        np.testing.assert_allclose(
            np.array(jacobian, float), np.array(rows[0][2:], float), atol=1e-10
        )
        print(f"| {form} | {microseconds} |")


if __name__ == "__main__":
    main()
