"""`eigenpairs` against SciPy's shift-invert `eigsh`, one thread matrix.

python -m benchmarks.numerics.eigenpairs [small] [large] [cores] [memory] [million]
"""

import multiprocessing
import os
import signal
import sys
import time
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh
from threadpoolctl import threadpool_limits

import shape_engine as se
from benchmarks.harness import DATA, measure_best_times, print_row, print_setting
from shape_engine.ops import CleanedSurface, Operators, Placement
from shape_engine.ops.eigen import Factorisation, eigenpairs, eigenpairs_of_family
from shape_engine.ops.geometry.elements import Elements
from shape_engine.ops.operators.spectral.anisotropic import iter_anisotropic_stiffnesses
from shape_engine.ops.operators.spectral.laplacian import Laplacian
from shape_engine.ops.operators.surface.curvature import Curvature

BODY, BLADE = DATA / "faust_r" / "tr_reg_042.off", DATA / "scans" / "turbineblade.ply"


def compute_laplacian(shape, method="robust"):
    matrices = Operators(shape, Placement("area")).cleaned(Laplacian(method))
    return [matrices.stiffness], matrices.mass


def compute_anisotropic_family(shape, alpha, angle_count=8):
    operators = Operators(shape, Placement("area"))
    surface, curvatures = operators.cleaned(CleanedSurface()), operators.cleaned(Curvature())
    elements, thetas = Elements(surface), np.arange(angle_count) * np.pi / angle_count
    family = iter_anisotropic_stiffnesses(surface, curvatures, elements, np.full(angle_count, alpha), thetas)
    return list(family), elements.compute_lumped_mass()


def compare_solvers(name, stiffnesses, mass, k, repeats):
    expected, actual = [], []

    def run_eigsh():
        expected[:] = [eigsh(matrix, k, sparse.diags_array(mass), sigma=-0.01)[0] for matrix in stiffnesses]

    def run_eigenpairs():
        actual[:] = eigenpairs_of_family(stiffnesses, mass, k)

    run_eigenpairs()
    eigsh_seconds, seconds = measure_best_times(run_eigsh, run_eigenpairs, repeats=repeats)
    value_error = max(map(compute_max_relative_error, expected, (values for values, _ in actual)))
    orthogonality = max(compute_orthonormality_error(vectors, mass) for _, vectors in actual)
    print_row(name, len(mass), k, eigsh_seconds, seconds, eigsh_seconds / seconds, value_error, orthogonality)


def compute_max_relative_error(expected, values):
    expected = np.sort(expected)
    positive = expected > 1e-8 * expected[-1]
    return np.abs(values[positive] / expected[positive] - 1).max()


def compute_orthonormality_error(vectors, mass):
    chunks = (slice(start, start + 50_000) for start in range(0, len(mass), 50_000))
    gram = sum(vectors[rows].T @ (mass[rows, None] * vectors[rows]) for rows in chunks)
    return np.abs(gram - np.eye(len(gram))).max()


def compute_max_residual(stiffness, mass, values, vectors):
    """Return the maximum M-norm of (lambda + s) (W + s M)^-1 M x - x, with s the largest eigenvalue."""
    factors, max_residual = Factorisation(stiffness + values[-1] * sparse.diags_array(mass)), 0.0
    for start in range(0, len(values), 8):
        x = vectors[:, start : start + 8].astype(float)
        shifted_values = values[start : start + 8] + values[-1]
        errors = factors.solve(mass[:, None] * x) * shifted_values - x
        max_residual = max(max_residual, np.sqrt(mass @ errors**2).max())
    return max_residual


def run_eigsh_with_timeout(timeout, stiffness, mass, k):
    """Return the CPU seconds and the eigenvalues, or None after `timeout` CPU seconds."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def solve():
        signal.setitimer(signal.ITIMER_PROF, timeout)
        started = time.process_time()
        values = eigsh(stiffness, k, sparse.diags_array(mass), sigma=-0.01)[0]
        sender.send((time.process_time() - started, values))

    (child := context.Process(target=solve)).start()
    child.join()
    if child.exitcode not in (0, -signal.SIGPROF):
        raise RuntimeError(f"eigsh ended with status {child.exitcode}")
    return None if child.exitcode else receiver.recv()


def run_small():
    body = se.read(BODY)
    compare_solvers("FAUST_r, 8 angles at alpha 10", *compute_anisotropic_family(body, 10), 64, repeats=5)
    compare_solvers("FAUST_r, 8 angles at alpha 100", *compute_anisotropic_family(body, 100), 64, repeats=3)
    compare_solvers("FAUST_r", *compute_laplacian(body), 128, repeats=7)
    compare_solvers("FAUST_r", *compute_laplacian(body), 300, repeats=3)
    compare_solvers("FAUST_r as a cloud", *compute_laplacian(se.Shape(body.vertices)), 128, repeats=5)
    compare_solvers(
        "Bunny range scan", *compute_laplacian(se.read(DATA / "scans" / "bun000.ply")), 128, repeats=1
    )


def run_large():
    blade = compute_laplacian(se.read(BLADE))
    for k in (128, 300):
        compare_solvers("Turbine blade", *blade, k, repeats=1)


def run_cores():
    thread_count = os.cpu_count()
    print_row("Shape", "Vertices", "k", "One thread, s", f"{thread_count} threads, s", "Ratio", "Same bits")
    print_row(*["---"] * 7)
    blade, body = compute_laplacian(se.read(BLADE)), compute_laplacian(subdivide_mesh(se.read(BODY), 3))
    for name, ((stiffness,), mass), k in [
        ("Turbine blade", blade, 128),
        ("Turbine blade", blade, 300),
        ("FAUST_r, subdivided", body, 128),
    ]:
        results = {}

        def solve(thread_count, problem=(stiffness, mass, k), results=results):
            with threadpool_limits(thread_count):
                results[thread_count] = eigenpairs(*problem)

        serial, parallel = measure_best_times(partial(solve, 1), partial(solve, thread_count))
        is_identical = all(map(np.array_equal, results[1], results[thread_count]))
        print_row(name, len(mass), k, serial, parallel, serial / parallel, "yes" if is_identical else "no")


def subdivide_mesh(shape, level_count):
    import igl

    return se.Shape(*igl.loop(np.array(shape.vertices), shape.faces.astype(np.int64), level_count))


def run_million():
    """Measured in CPU seconds. At k = 300, eigsh is stopped once it has taken ten times as long."""
    import igl

    body = se.read(BODY)
    coarse = se.Shape(*igl.qslim(np.array(body.vertices), body.faces.astype(np.int32), 7814)[:2])
    (stiffness,), mass = compute_laplacian(subdivide_mesh(coarse, 4))
    (warmup_stiffness,), warmup_mass = compute_laplacian(subdivide_mesh(coarse, 2))
    eigenpairs(warmup_stiffness, warmup_mass, 8)
    print_row("Vertices", "k", "eigsh, s", "Ours, s", "Ratio", "Eigenvalues", "Orthonormality", "Residual")
    print_row(*["---"] * 8)
    for k, timeout_ratio in (128, 1000), (300, 10):
        started = time.process_time()
        values, vectors = eigenpairs(stiffness, mass, k)
        seconds = time.process_time() - started
        accuracy = (
            compute_orthonormality_error(vectors, mass),
            compute_max_residual(stiffness, mass, values, vectors),
        )
        del vectors
        if result := run_eigsh_with_timeout(timeout_ratio * seconds, stiffness, mass, k):
            eigsh_seconds, expected = result
            ratio, difference = eigsh_seconds / seconds, compute_max_relative_error(expected, values)
        else:
            eigsh_seconds = f"over {timeout_ratio * seconds:.0f}"
            ratio, difference = f"over {timeout_ratio}", ""
        print_row(len(mass), k, eigsh_seconds, seconds, ratio, difference, *accuracy)


def run_memory():
    import resource

    shape = subdivide_mesh(se.read(BODY), 4)
    (seconds,) = measure_best_times(lambda: se.compute(shape, "eigenbasis:k=128"), repeats=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"eigenbasis:k=128 of {len(shape.vertices)} vertices: {seconds:.1f} s, {peak / 1e9:.1f} GB")


BENCHMARKS = {
    "small": run_small,
    "large": run_large,
    "cores": run_cores,
    "memory": run_memory,
    "million": run_million,
}

if __name__ == "__main__":
    names = sys.argv[1:] or list(BENCHMARKS)
    print_setting("scipy", "numba")
    if {"small", "large"} & set(names):
        print_row("Shape", "Vertices", "k", "eigsh, s", "Ours, s", "Ratio", "Eigenvalues", "Orthonormality")
        print_row(*["---"] * 8)
    with threadpool_limits(1):
        for name in names:
            if name not in ("small", "large"):
                print()
            BENCHMARKS[name]()
