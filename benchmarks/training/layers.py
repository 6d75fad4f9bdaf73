"""Layers against PyTorch Geometric's, forward and backward in float32, on a FAUST scan or the given file."""

import sys

import torch
from torch_geometric import nn as pyg

import shape_engine as se
from benchmarks.harness import DATA, print_row, print_setting
from benchmarks.training.device import DEVICE, iter_settings, measure_device_times
from shape_engine import train
from shape_engine.ops.core.operator_cache import Operators
from shape_engine.ops.geometry.graphs import build_edge_graph

CHANNELS, KERNEL_COUNT, ORDER = 64, 16, 6


def to_edge_index(indptr, indices):
    """Convert a CSR pattern to PyG's (2, entries) source and target indices."""
    return torch.stack([indices, torch.repeat_interleave(indptr.diff())]).long()


def to_sparse_matrix(matrix):
    """Copy a SciPy CSR matrix to the default device, in float32."""
    return train.SparseMatrix(*map(torch.tensor, (matrix.indptr, matrix.indices, matrix.data.astype("f"))))


def build_mixture_layers(indptr, indices):
    """Build a MoNet layer and `GMMConv` on the default device, with random 2D pseudo-coordinates.

    Args:
        indptr: (n + 1,) CSR offsets, as a NumPy array.
        indices: (entries,) neighbours, as a NumPy array.

    Returns:
        Our layer and the peer, as functions of x (n, CHANNELS). Both start from the raw coordinates.
    """
    indptr, indices = torch.tensor(indptr).int(), torch.tensor(indices).int()
    edges, coordinates = to_edge_index(indptr, indices), torch.rand(len(indices), 2)
    ours = train.MixtureConvolution(CHANNELS, CHANNELS, KERNEL_COUNT, dimension_count=2)
    peer = pyg.GMMConv(CHANNELS, CHANNELS, 2, KERNEL_COUNT, root_weight=False)
    peer.root = None
    # PyG's initial sigmas are so small that most weights underflow, which slows it.
    peer.mu.data, peer.sigma.data = ours.means.data[0].clone(), ours.log_sigmas.data[0].exp()

    def apply_ours(x):
        terms = train.compute_gaussian_terms(coordinates, 1 / indptr.diff()[edges[1]])
        return ours(x, train.Neighbours(indptr, indices), terms)

    return apply_ours, lambda x: peer(x, edges, coordinates)


def build_chebyshev_layers(operators, one_ring):
    """Return our Chebyshev layer and `ChebConv`, as functions of x."""
    laplacian = to_sparse_matrix(operators["rescaled-laplacian:mass=degree"].operator)
    edges = to_edge_index(torch.tensor(one_ring.indptr), torch.tensor(one_ring.indices))
    ours = train.ChebyshevConvolution(CHANNELS, CHANNELS, ORDER)
    peer, max_eigenvalue = pyg.ChebConv(CHANNELS, CHANNELS, ORDER), torch.tensor(2.0)
    return lambda x: ours(x, laplacian), lambda x: peer(x, edges, lambda_max=max_eigenvalue)


def build_pooling_layers(hierarchy):
    """Return our pooling layer and `MeanAggregation`, as functions of x."""
    parents = torch.tensor(hierarchy.parents(1)).long()
    matrix, ours, peer = to_sparse_matrix(hierarchy.pooling(1)), train.Pooling(), pyg.MeanAggregation()
    return lambda x: ours(x, matrix), lambda x: peer(x, parents, dim_size=hierarchy.sizes[0])


def time_layers(shape, build_layers, *arguments, repeats):
    """Return the best forward and backward time, in seconds, of each of `build_layers(*arguments)`."""
    # The context intercepts every torch call, so it must end before the timing starts.
    with torch.device(DEVICE):
        x, layers = torch.randn(len(shape.vertices), CHANNELS, requires_grad=True), build_layers(*arguments)
    steps = [lambda layer=layer: layer(x).square().sum().backward() for layer in layers]
    return measure_device_times(*steps, repeats=repeats)


def time_mixture_layers(shape):
    """Return the seconds of our MoNet layer and of `GMMConv` on a mesh, for each neighbourhood by name."""
    charts = Operators(shape)["charts:radius=1,neighbours=39"]
    patterns = {"40 neighbours": charts, "one-ring": build_edge_graph(shape.vertices, shape.faces)}
    return {
        name: time_layers(shape, build_mixture_layers, pattern.indptr, pattern.indices, repeats=5)
        for name, pattern in patterns.items()
    }


def main():
    shape = se.read(sys.argv[1] if sys.argv[1:] else DATA / "faust_r" / "tr_reg_000.off")
    operators, one_ring = Operators(shape), build_edge_graph(shape.vertices, shape.faces)
    cases = {
        f"Chebyshev, order {ORDER} | `ChebConv`": (build_chebyshev_layers, operators, one_ring),
        "Pooling | `MeanAggregation`": (build_pooling_layers, operators["hierarchy"]),
    }
    print_setting("torch", "torch_geometric")
    print_row("Layer", "Peer", "On", "Ours, ms", "Peer, ms", "Ratio")
    print_row(*["---"] * 6)
    for setting in iter_settings():
        times = {f"MoNet, {name} | `GMMConv`": pair for name, pair in time_mixture_layers(shape).items()}
        times |= {name: time_layers(shape, *case, repeats=50) for name, case in cases.items()}
        for name, (ours, peer) in times.items():
            print_row(name, setting, 1e3 * ours, f"{1e3 * peer:.4g}", f"{peer / ours:.1f}")


if __name__ == "__main__":
    main()
