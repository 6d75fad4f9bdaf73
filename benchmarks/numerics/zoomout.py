"""ZoomOut from 20 to 120 functions in steps of one, compared with pyFM, on one thread each."""

import time

import numpy as np
from pyFM.refine import zoomout_refine
from scipy.sparse import diags
from threadpoolctl import threadpool_limits

import shape_engine as se
from benchmarks.accuracy.refinement import load_faust_pair
from benchmarks.harness import print_row, print_setting


def time_call(function):
    started = time.perf_counter()
    return function(), time.perf_counter() - started


def measure_pair(source_index, target_index):
    pair = load_faust_pair(source_index, target_index)
    source, target = (shape.operators.cleaned(se.ops.Eigenbasis()) for shape in (pair.source, pair.target))
    initial = se.match.functional_map(
        pair.ground_truth, source.vectors[:, :20], target.vectors[:, :20], source.mass
    )
    # Compile the kernels before timing.
    se.match.zoomout(initial, source.vectors, target.vectors, source.mass, 21)
    our_result, our_seconds = time_call(
        lambda: se.match.zoomout(initial, source.vectors, target.vectors, source.mass, 120)
    )
    bases, mass = (target.vectors.astype(float), source.vectors.astype(float)), diags(source.mass).tocsr()
    peer_result, peer_seconds = time_call(
        lambda: zoomout_refine(initial, *bases, nit=100, A2=mass, return_p2p=True, n_jobs=1)
    )
    print_row(
        f"{source_index} to {target_index}",
        peer_seconds,
        our_seconds,
        peer_seconds / our_seconds,
        f"{np.mean(our_result[1] == peer_result[1]):.2%}",
        f"{pair.compute_error(peer_result[1]):.3f}",
        f"{pair.compute_error(our_result[1]):.3f}",
    )


if __name__ == "__main__":
    print_setting("pyfmaps")
    print_row("FAUST_r pair", "pyFM, s", "ours, s", "ratio", "same matches", "pyFM's error", "our error")
    print_row(*["---"] * 7)
    with threadpool_limits(1):
        for indices in ((4, 17), (62, 35), (53, 59)):
            measure_pair(*indices)
