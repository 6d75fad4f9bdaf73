"""The closest equivalent of each operator in other libraries, or in plain SciPy where no library has one."""

import logging

import igl
import lapy
import numpy as np
import potpourri3d
import pygsp
import robust_laplacian
from lapy import diffgeo, heat
from pcdiff import build_grad_div, knn_graph
from pyFM.signatures import HKS, WKS
from pygeodesic.geodesic import PyGeodesicAlgorithmExact
from scipy.interpolate import BSpline
from scipy.sparse import diags_array
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import eigsh

from shape_engine.ops.geometry.graphs import build_edge_graph

PEERS = (
    "scipy",
    "libigl",
    "potpourri3d",
    "robust-laplacian",
    "lapy",
    "pyfmaps",
    "pygeodesic",
    "pygsp",
    "pcdiff",
)


def make_peer_jobs(operators):
    """Return, by spec string and then by peer name, a function that computes the equivalent result."""
    logging.disable(logging.INFO)
    surface, matrices, basis = operators["surface"], operators["laplacian"], operators["eigenbasis"]
    assert not surface.repairs, "the peers' exact geodesics need a manifold"
    vertices, faces = surface.vertices, surface.triangles.astype(np.int64)
    mesh, all_vertices = (vertices, faces), np.arange(len(vertices))
    gradient, large_basis = operators["gradient"], operators["eigenbasis:k=300"]
    stack, driven = operators["anisotropic-laplacian"], operators["curvature-driven-laplacian"]
    source, sources = operators["geodesics"].sources, operators["geodesics:samples=64,method=edges"].sources
    times, energies = np.geomspace(0.002, 0.3, 16), np.log(np.geomspace(8, 1200, 32))
    knots = np.pad(np.linspace(0, large_basis.values[-1], 148), 3, mode="edge")

    def solve_eigenpairs(stiffness, mass, k):
        return eigsh(stiffness, k, diags_array(mass), sigma=-0.01)

    def make_cotangent_jobs(mass):
        return {
            "libigl": lambda: (igl.cotmatrix(*mesh), igl.massmatrix(*mesh, mass)),
            "LaPy": lambda: lapy.Solver(lapy.TriaMesh(*mesh), lump=mass != igl.MASSMATRIX_TYPE_FULL),
        }

    def make_heat_method_jobs(sources):
        def run_potpourri3d():
            solver = potpourri3d.MeshHeatMethodDistanceSolver(*mesh)
            return [solver.compute_distance(source) for source in sources]

        def run_libigl():
            data = igl.HeatGeodesicsData()
            igl.heat_geodesics_precompute(*mesh, data)
            return [igl.heat_geodesics_solve(data, np.array([source])) for source in sources]

        def run_lapy():
            triangles = lapy.TriaMesh(*mesh)
            return [
                diffgeo.compute_geodesic_f(triangles, heat.diffusion(triangles, [source]))
                for source in sources
            ]

        return {"potpourri3d": run_potpourri3d, "libigl": run_libigl} | (
            {"LaPy": run_lapy} if len(sources) == 1 else {}
        )

    def make_exact_jobs(source, targets):
        return {
            "libigl": lambda: igl.exact_geodesic(*mesh, VS=source.astype(np.int64), VT=targets),
            "pygeodesic": lambda: PyGeodesicAlgorithmExact(*mesh).geodesicDistances(source, targets),
        }

    def sample_farthest_points():
        graph = build_edge_graph(*mesh)
        nearest = dijkstra(graph, indices=0)
        for _ in range(255):
            nearest = np.minimum(nearest, dijkstra(graph, indices=nearest.argmax(), limit=nearest.max()))

    def rescale_laplacian():
        scaling = diags_array(matrices.mass**-0.5)
        largest = eigsh(scaling @ matrices.stiffness @ scaling, 1, which="LA", tol=1e-4)[0][0]
        identity = diags_array(np.ones(len(vertices)))
        return diags_array(2 / largest / matrices.mass) @ matrices.stiffness - identity

    return {
        "anisotropic": {
            "SciPy eigsh": lambda: [solve_eigenpairs(stack.stiffness(i), stack.mass, 64) for i in range(8)]
        },
        "curvature": {
            "libigl": lambda: igl.principal_curvature(*mesh),
            "LaPy": lambda: lapy.TriaMesh(*mesh).curvature(),
        },
        "curvature-driven": {"SciPy eigsh": lambda: solve_eigenpairs(driven.stiffness(0), driven.mass, 64)},
        "curvature-driven-laplacian": {
            "LaPy, its curvature included": lambda: lapy.Solver(lapy.TriaMesh(*mesh), lump=True, aniso=1.0)
        },
        "eigenbasis": {"SciPy eigsh": lambda: solve_eigenpairs(matrices.stiffness, matrices.mass, 128)},
        "geodesic-pairs": make_exact_jobs(np.array([0]), np.array([1])),
        "geodesics": make_exact_jobs(source, all_vertices),
        "geodesics:method=edges,samples=64": {
            "SciPy, which we wrap": lambda: dijkstra(build_edge_graph(*mesh), indices=sources)
        },
        "geodesics:method=heat": make_heat_method_jobs(source),
        "geodesics:method=heat,samples=64": make_heat_method_jobs(sources),
        "geometry-vectors": {
            "SciPy": lambda: (
                large_basis.vectors**2 @ BSpline.design_matrix(large_basis.values, knots, 3).toarray()
            )
        },
        "gradient": {
            "pcdiff": lambda: build_grad_div(
                vertices, surface.normals, gradient.x, gradient.y, knn_graph(vertices, 7)
            ),
            "libigl, per face": lambda: igl.grad(*mesh),
        },
        "hks": {
            "pyFM": lambda: HKS(basis.values, basis.vectors, times),
            "LaPy": lambda: heat.diagonal(
                times[None], all_vertices, basis.vectors, basis.values[:, None], 128
            ),
        },
        "laplacian": {"robust-laplacian": lambda: robust_laplacian.mesh_laplacian(*mesh)},
        "laplacian:method=cloud": {
            "robust-laplacian, which we wrap": lambda: robust_laplacian.point_cloud_laplacian(vertices)
        },
        "laplacian:method=cotangent": make_cotangent_jobs(igl.MASSMATRIX_TYPE_BARYCENTRIC)
        | {"potpourri3d": lambda: (potpourri3d.cotan_laplacian(*mesh), potpourri3d.vertex_areas(*mesh))},
        "laplacian:method=cotangent,mass=consistent": make_cotangent_jobs(igl.MASSMATRIX_TYPE_FULL),
        "laplacian:method=graph": {"PyGSP": lambda: pygsp.graphs.NNGraph(vertices, k=12).L},
        "rescaled-laplacian": {"SciPy, which we wrap": rescale_laplacian},
        "samples": {"SciPy": sample_farthest_points},
        "wks": {"pyFM": lambda: WKS(basis.values, basis.vectors, energies, 0.25)},
    }
