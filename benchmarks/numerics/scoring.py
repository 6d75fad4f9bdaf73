"""Scoring saved maps, command against command: FAUST_r's 190 test pairs, and one pair of 100,000 vertices.

The peer is a script that runs SciPy's Dijkstra between all vertices. Its time does not depend on the maps,
so it scores only the first set.
"""

import json
import os
import subprocess
import sys
import time
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import trimesh
from scipy.spatial import KDTree

import shape_engine as se
from benchmarks.harness import DATA, print_row, print_setting
from shape_engine.io.writers.vertex_arrays import write_map
from shape_engine.ops.geometry.graphs import build_edge_graph

FAUST = DATA / "faust_r"
PEER = DATA.parent / "tools" / "score_maps.py"
# The share of each map's vertices that go anywhere at all. The rest land beside their true match.
SCRAMBLED = (0.03, 0.0, 1.0)


def timed(*command):
    """Its output, its seconds, and its peak memory in megabytes."""
    started = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return output, time.perf_counter() - started, usage.ru_maxrss / 1000


def scored(store, dataset, maps):
    command = ["-m", "shape_engine", "eval", "--store", store, "--dataset", dataset, "--split", "all"]
    output, seconds, megabytes = timed(*command, "--maps", maps, "--json")
    return json.loads(output)["mean_geodesic_error"], seconds, megabytes


def spoilt(true, graph, share, random):
    beside = graph.indices[graph.indptr[true].clip(max=graph.nnz - 1)]
    return np.where(random.random(len(true)) < share, random.integers(graph.shape[0], size=len(true)), beside)


def faust_maps(folder, files):
    shapes, random = [se.read(file) for file in files], np.random.default_rng(0)
    truths = [np.loadtxt(FAUST / "corres" / f"{file.stem}.vts", int) - 1 for file in files]
    labels = [
        KDTree(shape.vertices[truth]).query(shape.vertices)[1]
        for shape, truth in zip(shapes, truths, strict=True)
    ]
    graphs = [build_edge_graph(shape.vertices, shape.faces) for shape in shapes]
    for a, b in combinations(range(len(files)), 2):
        for share in SCRAMBLED:
            path = folder / str(share) / f"{files[b].stem}__{files[a].stem}.txt"
            write_map(path, spoilt(truths[a][labels[b]], graphs[a], share, random))


def large_pair(folder):
    body = se.read(DATA / "bodies" / "body_000.ply")
    mesh = trimesh.Trimesh(body.vertices, body.faces, process=False).subdivide().subdivide()
    (folder / "files").mkdir(parents=True)
    for name in "ab":
        mesh.export(folder / "files" / f"{name}.ply")
    graph, random = build_edge_graph(mesh.vertices, mesh.faces), np.random.default_rng(0)
    for share in SCRAMBLED:
        write_map(
            folder / str(share) / "b__a.txt", spoilt(np.arange(len(mesh.vertices)), graph, share, random)
        )
    return len(mesh.vertices)


def main():
    print_setting("scipy", "numba")
    print(
        "| Maps | Scrambled | Scorer | Error | Seconds | Peak MB | Speed-up |\n|---|---|---|---|---|---|---|"
    )
    with TemporaryDirectory() as scratch:
        folder, store = Path(scratch), Path(scratch, "store")
        files = sorted(FAUST.glob("*.off"))[80:]
        faust_maps(folder, files)
        se.api.ingest(files, "faust", store=store, labels="vts", workers=1)
        # The first use of a kernel compiles it.
        scored(store, "faust", folder / str(SCRAMBLED[0]))
        output, theirs, megabytes = timed(PEER, FAUST, folder / str(SCRAMBLED[0]))
        print_row(
            "190 pairs",
            f"{SCRAMBLED[0]:.0%}",
            PEER.name,
            output.split()[0].decode(),
            theirs,
            round(megabytes),
            "",
        )
        for share in SCRAMBLED:
            error, seconds, megabytes = scored(store, "faust", folder / str(share))
            print_row(
                "190 pairs",
                f"{share:.0%}",
                "engine eval",
                f"{error:.3f}",
                seconds,
                round(megabytes),
                theirs / seconds,
            )
        vertices = large_pair(folder / "large")
        se.api.ingest(folder / "large" / "files", "large", store=store, labels="identity", workers=1)
        for share in SCRAMBLED:
            error, seconds, megabytes = scored(store, "large", folder / "large" / str(share))
            print_row(
                f"{vertices:,} vertices",
                f"{share:.0%}",
                "engine eval",
                f"{error:.3f}",
                seconds,
                round(megabytes),
                "",
            )


if __name__ == "__main__":
    main()
