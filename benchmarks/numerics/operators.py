"""Every operator against one `eigsh` at k=128 and beside its public equivalents, one thread each.

python -m benchmarks.numerics.operators [peers] [charts] [growth]

The time of an operator, or of a peer, excludes that of its dependencies.
"""

import sys
import tracemalloc
from dataclasses import replace

import numpy as np
from scipy.sparse import diags_array
from scipy.sparse.linalg import eigsh
from threadpoolctl import threadpool_limits

import shape_engine as se
from benchmarks.harness import DATA, measure_best_times, print_row, print_setting
from shape_engine.ops import Charts, CleanedSurface, Metric, Operators, Placement, parse_spec
from shape_engine.ops.core.registry import load_registry
from tests.support.shapes import make_grid_faces

# These need vertex colours or pixels, which the bodies do not have.
UNSUPPORTED_KINDS = {"colours", "file-colours", "file-pixels", "depth", "pixel-patches"}
EIGENSOLVER_KINDS = {"anisotropic", "curvature-driven", "eigenbasis"}
GROWTH_SPECS = {kind: f"{kind}:method=heat" for kind in ("geodesics", "geodesic-pairs", "diameter")}
GROWTH_SPECS["anisotropic-patches"] = "anisotropic-patches:angles=1"


def load_body(index):
    """Return the operator cache of the FAUST_r shape at `index`."""
    return Operators(se.read(DATA / "faust_r" / f"tr_reg_{index:03}.off"), Placement())


def make_operator_job(operators, spec_string):
    """Return a warmed-up function that computes the spec alone, from precomputed dependencies."""
    spec = parse_spec(spec_string)
    inputs = [*map(operators.cleaned, spec.needs())] or [operators.shape, operators.placement]
    if spec.fitted_on():
        spec = spec.fit([operators.cleaned(spec.fitted_on())])
    spec.compute(*inputs)
    return lambda: spec.compute(*inputs)


def make_eigsh_job(operators):
    """Return the baseline: a function that computes 128 eigenpairs with SciPy."""
    matrices = operators.cleaned(parse_spec("laplacian"))
    return lambda: eigsh(matrices.stiffness, 128, diags_array(matrices.mass), sigma=-0.01)


def print_header(*names):
    """Start a Markdown table."""
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def compare_with_peers():
    """Print each operator's time, relative to the baseline and to its fastest peer."""
    from benchmarks.numerics.operators_peers import PEERS, make_peer_jobs

    print_setting(*PEERS)
    operators = load_body(1)
    peer_jobs = make_peer_jobs(operators)
    (baseline,) = measure_best_times(make_eigsh_job(operators))
    print(f"One eigsh: {1e3 * baseline:.0f} ms")
    print_header("Operator", "ms", "Of one eigsh", "Fastest peer", "Its ms", "Ratio")
    for spec_string in sorted((load_registry().keys() - UNSUPPORTED_KINDS) | peer_jobs.keys()):
        jobs = peer_jobs.get(spec_string, {})
        seconds, *peer_seconds = measure_best_times(make_operator_job(operators, spec_string), *jobs.values())
        fastest, name = min(zip(peer_seconds, jobs, strict=True), default=(None, None))
        peer_cells = (name, 1e3 * fastest, fastest / seconds) if jobs else ("", "", "")
        print_row(f"`{spec_string}`", 1e3 * seconds, seconds / baseline, *peer_cells)


def measure_chart_errors():
    """Print the errors of the charts' radial coordinates against exact geodesics, and their time."""
    print_header("Body", "Cap", "Neighbours", "Median error, %", "95th percentile, %", "ms", "Of one eigsh")
    for index in 10, 35, 62:
        operators = load_body(index)
        solver = Metric(operators.cleaned(CleanedSurface()), "exact")
        for spec in Charts(), Charts(neighbours=4096):
            charts = operators.cleaned(spec)
            centres = np.repeat(np.arange(len(charts.radii)), np.diff(charts.indptr))
            is_neighbour = centres != charts.indices
            exact = solver.between(centres[is_neighbour], charts.indices[is_neighbour])
            errors = abs(charts.rho[is_neighbour] - exact) / charts.radius
            seconds, baseline = measure_best_times(
                make_operator_job(operators, spec), make_eigsh_job(operators)
            )
            percentiles = np.percentile(100 * errors, [50, 95])
            mean_size = is_neighbour.sum() / len(charts.radii)
            print_row(index, spec.neighbours, mean_size, *percentiles, 1e3 * seconds, seconds / baseline)


def make_bumpy_torus(count):
    """Return a jittered torus with about `count` vertices."""
    columns = round((2.5 * count) ** 0.5)
    rows = round(count / columns)
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, (2, rows, columns))
    major_angle, minor_angle = (
        (np.mgrid[:rows, :columns] + jitter)[::-1] * 2 * np.pi / [[[columns]], [[rows]]]
    )
    tube = 0.4 + 0.05 * np.sin(5 * major_angle) * np.cos(3 * minor_angle)
    ring = 1 + tube * np.cos(minor_angle)
    vertices = np.stack(
        [ring * np.cos(major_angle), ring * np.sin(major_angle), tube * np.sin(minor_angle)], axis=-1
    )
    return se.Shape(vertices.reshape(-1, 3), make_grid_faces(rows + 1, columns, wrap=True) % (rows * columns))


def scale_neighbourhoods(spec_string, count):
    """Return the spec, scaled so that its neighbourhoods have as many vertices as on a shape of 10,000."""
    spec, area_ratio = parse_spec(spec_string), 10_000 / count
    if spec.kind == "anisotropic-patches":
        return replace(spec, shortest=spec.shortest * area_ratio, longest=spec.longest * area_ratio)
    return replace(spec, radius=spec.radius * area_ratio**0.5) if hasattr(spec, "radius") else spec


def measure_peak_bytes(job):
    """Return the peak memory that tracemalloc sees during `job()`."""
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure_growth(*spec_strings):
    """Print how time and memory grow from 10,000 to 100,000 vertices; by default for all operators."""
    counts = 10_000, 100_000
    shapes = [Operators(make_bumpy_torus(count), Placement()) for count in counts]
    kinds = sorted(load_registry().keys() - UNSUPPORTED_KINDS - EIGENSOLVER_KINDS)
    spec_strings = spec_strings or [GROWTH_SPECS.get(kind, kind) for kind in kinds]
    print_header("Operator", "ms at 10k", "ms at 100k", "Growth", "Peak MB at 100k", "Growth")
    for spec_string in spec_strings:
        jobs = [
            make_operator_job(shape, scale_neighbourhoods(spec_string, count))
            for shape, count in zip(shapes, counts, strict=True)
        ]
        small_time, large_time = measure_best_times(*jobs, repeats=2)
        small_peak, large_peak = map(measure_peak_bytes, jobs)
        time_cells = 1e3 * small_time, round(1e3 * large_time), large_time / small_time
        print_row(f"`{spec_string}`", *time_cells, round(large_peak / 1e6), large_peak / small_peak)


BENCHMARKS = {"peers": compare_with_peers, "charts": measure_chart_errors, "growth": measure_growth}

if __name__ == "__main__":
    with threadpool_limits(1):
        if sys.argv[1:2] == ["growth"]:
            measure_growth(*sys.argv[2:])
        else:
            for name in sys.argv[1:] or BENCHMARKS:
                BENCHMARKS[name]()
