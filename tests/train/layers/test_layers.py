"""Each layer against a dense reference implementation of its equation, on a real surface's operators."""

from functools import cache

import numpy as np
import pytest
import torch
from scipy.linalg import expm
from torch.func import functional_call
from torch.nn import functional

from shape_engine import Shape, train
from shape_engine.ops.core.operator_cache import Operators
from shape_engine.ops.geometry.raster import triangulate_scan
from shape_engine.ops.operators.descriptors.geometry_vectors import compute_spline_basis
from tests.support.shapes import make_blob

OPERATORS, N, K, MAX_EIGENVALUE = Operators(make_blob(subdivisions=1)), 42, 12, 20.0
RINGS, RAYS = 2, 6
CASES = {}


def register_case(build):
    """Register `build(x)`, which returns a layer, its other arguments, and its reference implementation."""
    CASES[build.__name__.removeprefix("build_")] = build
    return build


def to_double(array):
    return torch.tensor(np.asarray(array), dtype=torch.float64)


def to_sparse_matrix(matrix):
    return train.SparseMatrix(
        torch.tensor(matrix.indptr), torch.tensor(matrix.indices), to_double(matrix.data)
    )


@cache
def get_spectrum(k=K):
    basis = OPERATORS[f"eigenbasis:k={k}"]
    return train.Spectrum(to_double(basis.values), to_double(basis.vectors), to_double(basis.mass))


def compute_splines(count):
    return to_double(compute_spline_basis(get_spectrum().values.numpy(), count, MAX_EIGENVALUE))


def get_geodesic_operator():
    return OPERATORS[f"geodesic-patches:radius=0.3,rings={RINGS},rays={RAYS}"].operator


def compute_spectral_reference(x, multipliers):
    _, phi, mass = get_spectrum()
    filtered = [
        sum(phi @ multipliers[:, m, out].diag() @ phi.T @ mass.diag() @ x[:, m] for m in range(3))
        for out in range(2)
    ]
    return torch.stack(filtered, dim=1)


def compute_windowed_reference(layer, x, windows):
    """Form every atom (5.2) explicitly."""
    _, phi, mass = get_spectrum()
    atoms = torch.einsum("yj,im,yi,xi->mxjy", phi[:, :4], windows, phi, phi)
    transform = torch.einsum("mxjy,y,ym->xmj", atoms, mass, x)
    return torch.einsum("lmj,xmj->xl", layer.linear.weight.view(2, 3, 4), transform.abs()) + layer.linear.bias


@register_case
def build_spectral(x):
    layer = train.SpectralConvolution(3, 2, K)
    return layer, [get_spectrum()], lambda: compute_spectral_reference(x, layer.weight) + layer.bias


@register_case
def build_spline(x):
    layer = train.SplineConvolution(3, 2, 5, MAX_EIGENVALUE)
    return (
        layer,
        [get_spectrum()],
        lambda: (
            compute_spectral_reference(x, torch.einsum("ij,jml->iml", compute_splines(5), layer.weight))
            + layer.bias
        ),
    )


@register_case
def build_chebyshev(x):
    layer, laplacian = train.ChebyshevConvolution(3, 2, 5), OPERATORS["rescaled-laplacian"].operator

    def compute_reference():
        values, vectors = torch.linalg.eig(to_double(laplacian.toarray()))
        polynomials = [(vectors * torch.cos(j * values.acos()) @ vectors.inverse()).real for j in range(5)]
        weights = layer.linear.weight.view(2, 5, 3)
        return sum(polynomials[j] @ x @ weights[:, j].T for j in range(5)) + layer.linear.bias

    return layer, [to_sparse_matrix(laplacian)], compute_reference


@register_case
def build_fixed_window(x):
    layer, window = train.WindowedConvolution(3, 2, 4, 9.0), torch.exp(-(get_spectrum().values ** 2) / 81)
    return layer, [get_spectrum()], lambda: compute_windowed_reference(layer, x, window[:, None].expand(K, 3))


@register_case
def build_learned_windows(x):
    layer = train.LearnedWindowConvolution(3, 2, 4, 9.0, 5, MAX_EIGENVALUE)
    return (
        layer,
        [get_spectrum()],
        lambda: compute_windowed_reference(layer, x, compute_splines(5) @ layer.coefficients[0]),
    )


@register_case
def build_geodesic(x):
    layer, operator = train.GeodesicConvolution(3, 2, RINGS, RAYS), get_geodesic_operator()

    def compute_reference():
        patches = (to_double(operator.toarray()) @ x).view(N, RINGS, RAYS, 3)
        filters, y = layer.weight.view(RINGS, RAYS, 3, 2), torch.zeros(N, RAYS, 2, dtype=x.dtype)
        for rotation, ring, ray in np.ndindex(RAYS, RINGS, RAYS):
            y[:, rotation] += patches[:, ring, ray] @ filters[ring, (ray + rotation) % RAYS]
        return y + layer.bias

    return layer, [to_sparse_matrix(operator)], compute_reference


@register_case
def build_anisotropic(x):
    layer, operator = (
        train.PatchConvolution(3, 2, 8),
        OPERATORS["anisotropic-patches:angles=4,times=2"].operator,
    )
    kernels = to_double(operator.toarray()).view(N, 8, N)
    return (
        layer,
        [to_sparse_matrix(operator)],
        lambda: (
            torch.einsum("ljm,xjy,ym->xl", layer.linear.weight.view(2, 8, 3), kernels, x) + layer.linear.bias
        ),
    )


@register_case
def build_mixture(x):
    layer, charts = train.MixtureConvolution(3, 2, 5), OPERATORS["charts:radius=0.3"]
    centres = np.repeat(np.arange(N), np.diff(charts.indptr))
    u, area_fractions = (
        train.embed_polar_coordinates(to_double(charts.rho), to_double(charts.theta)),
        to_double(charts.mass[charts.indices]),
    )

    def compute_reference():
        y = layer.linear.bias
        for j, (mean, sigma) in enumerate(zip(layer.means[0], layer.log_sigmas[0].exp(), strict=True)):
            operator = torch.zeros(N, N, dtype=x.dtype)
            exponents = torch.einsum("ea,ab,eb->e", u - mean, (sigma**2).diag().inverse(), u - mean)
            operator[centres, charts.indices] = area_fractions * torch.exp(-exponents / 2)
            y = y + operator @ x @ layer.linear.weight.view(2, 5, 3)[:, j].T
        return y

    neighbours = train.Neighbours(torch.tensor(charts.indptr).int(), torch.tensor(charts.indices))
    return layer, [neighbours, train.compute_gaussian_terms(u, area_fractions)], compute_reference


@register_case
def build_heat(x):
    layer, spectra = train.HeatDiffusion(3, 2, 2), OPERATORS["anisotropic:angles=2,k=6"]
    values, vectors, mass = map(to_double, (spectra.values, spectra.vectors, spectra.mass))

    def compute_reference():
        decay = torch.exp(-values[:, :, None] * layer.log_times.exp())
        kernels = torch.einsum("sim,sxi,syi->smxy", decay, vectors, vectors)
        return torch.einsum("smxy,y,ym,sml->xl", kernels, mass, x, layer.weight.view(2, 3, 2))

    return layer, [values, vectors.transpose(0, 1).flatten(1), mass], compute_reference


@register_case
def build_landmark_frames(x):
    layer, areas = train.LandmarkFrames(3, 2, 3), get_spectrum().mass[:30]
    positions, normals = to_double(OPERATORS["coordinates"].values), to_double(OPERATORS["normals"].values)

    def compute_reference():
        weights = areas[:, None] * torch.exp(2 * x[:30] @ layer.attention.weight.T)
        landmarks, mean_normals = (
            (weights / weights.sum(0)).T @ field[:30] for field in (positions, normals)
        )
        first = [u / (u @ u + 0.01).sqrt() for u in layer.axes @ torch.cat([4 * landmarks, mean_normals])]
        axes = [*first, *(torch.linalg.cross(first[j], first[j - 1]) for j in range(3))]
        offsets = [positions - landmark for landmark in landmarks]
        distances = [(offset.square().sum(1) + 1e-3).sqrt() for offset in offsets]
        columns = [4 * offsets[j % 3] @ u for j, u in enumerate(axes)] + [normals @ u for u in axes]
        columns += [4 * distance - 1 for distance in distances]
        columns += [(normals * offset).sum(1) / d for offset, d in zip(offsets, distances, strict=True)]
        return torch.stack(columns, dim=1) @ layer.linear.weight.T

    return layer, [positions, normals, areas], compute_reference


@register_case
def build_learned_diffusion(x):
    layer, (values, phi, mass) = train.LearnedDiffusion(3), get_spectrum()

    def compute_reference():
        kernels = [phi @ torch.exp(-t * values).diag() @ phi.T for t in layer.log_times.exp()]
        return torch.stack([kernels[m] @ (mass * x[:, m]) for m in range(3)], dim=1)

    return layer, [get_spectrum()], compute_reference


@register_case
def build_gradient_features(x):
    layer, operator = train.GradientFeatures(3), OPERATORS["gradient"].operator

    def compute_reference():
        z = torch.complex(*(to_double(operator.toarray()) @ x).view(N, 2, 3).unbind(1))
        return torch.tanh((z.conj() * (z @ torch.complex(layer.real, layer.imaginary))).real)

    return layer, [to_sparse_matrix(operator)], compute_reference


@register_case
def build_covariance(x):
    mass = get_spectrum().mass
    return train.Covariance(), [mass], lambda: to_double(np.cov(x.detach().T, aweights=mass, bias=True))


@register_case
def build_pooling(x):
    levels = OPERATORS["hierarchy:levels=1"]
    membership = functional.one_hot(torch.tensor(levels.parents(1)).long()).T * to_double(levels.mass)
    return (
        train.Pooling(),
        [to_sparse_matrix(levels.pooling(1))],
        lambda: membership @ x / membership.sum(1, keepdim=True),
    )


def build_case(name):
    torch.manual_seed(0)
    x = torch.randn(N, 3, dtype=torch.float64, requires_grad=True)
    layer, arguments, compute_reference = CASES[name](x)
    for parameter in layer.double().parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return layer, x, arguments, compute_reference


def check_gradients(layer, x, *arguments):
    names = [name for name, _ in layer.named_parameters()]
    return torch.autograd.gradcheck(
        lambda x, *values: functional_call(layer, dict(zip(names, values, strict=True)), (x, *arguments)),
        (x, *layer.parameters()),
    )


@pytest.mark.parametrize("name", CASES)
def test_layer_matches_reference(name):
    layer, x, arguments, compute_reference = build_case(name)
    torch.testing.assert_close(layer(x, *arguments), compute_reference())


@pytest.mark.parametrize("name", CASES)
def test_gradcheck(name):
    layer, x, arguments, _ = build_case(name)
    assert check_gradients(layer, x, *arguments)


def test_anisotropic_filter_matches_reference():
    spectra = OPERATORS["anisotropic:alpha=1,25,angles=2,k=6"]
    vectors = OPERATORS["anisotropic-geometry-vectors:alpha=1,25,angles=2,k=6,count=5,highest=100"].values
    layer, x = train.AnisotropicFilter(5, 3).double(), to_double(vectors).requires_grad_()
    betas = to_double([compute_spline_basis(spectra.unit**2 * values, 5, 100) for values in spectra.values])
    expected = torch.einsum(
        "sim,sxi->xsm", betas @ layer.weight.T, to_double(spectra.unit * spectra.vectors) ** 2
    )
    torch.testing.assert_close(layer(x), expected + layer.bias, rtol=1e-5, atol=1e-5)
    assert check_gradients(layer, x[:4])


def test_angular_max_pooling_returns_the_maximum():
    x = torch.randn(5, RAYS, 3, dtype=torch.float64, requires_grad=True)
    np.testing.assert_array_equal(train.AngularMaxPooling()(x).detach(), x.detach().numpy().max(axis=1))
    assert check_gradients(train.AngularMaxPooling(), x)


def test_standardisation_pools_the_samples():
    samples = [torch.randn(500, 2) * torch.tensor([2.0, 3.0]) + shift for shift in (1, 5)]
    layer = train.Standardisation(2)
    layer.calibrate(samples)
    variance, mean = torch.var_mean(layer(torch.cat(samples)), dim=0)
    torch.testing.assert_close((variance, mean), (torch.ones(2), torch.zeros(2)), atol=0.02, rtol=0)
    layer.calibrate([torch.ones(4, 2)])
    assert not layer(torch.ones(4, 2)).any()


@pytest.mark.parametrize("count", [4, 5, 16])
def test_splines_match_scipy(count):
    values = to_double([-1e-9, 0, *np.linspace(0, MAX_EIGENVALUE, 53), 1.001 * MAX_EIGENVALUE])
    actual = get_spectrum()._replace(values=values).evaluate_splines(count, MAX_EIGENVALUE)
    torch.testing.assert_close(actual, to_double(compute_spline_basis(values.numpy(), count, MAX_EIGENVALUE)))


@pytest.mark.parametrize("size", [(5, 3), (2, 5, 3), (2, 5, 6), (3,)])
def test_standardisation_accepts_leading_dimensions_and_groups(size):
    layer, x = train.Standardisation(3), torch.randn(size)
    layer.calibrate([2 * torch.randn(50, 3) + 1])
    expected = (x - layer.mean.repeat(size[-1] // 3)) * layer.scale.repeat(size[-1] // 3)
    torch.testing.assert_close(layer(x), expected)


def test_batched_covariance_ignores_padding():
    features, mass, layer = torch.randn(2, 9, 3), torch.rand(2, 9), train.Covariance()
    mass[1, 6:] = 0
    expected = torch.stack([layer(features[0], mass[0]), layer(features[1, :6], mass[1, :6])])
    torch.testing.assert_close(layer(features, mass), expected)


def test_pixel_convolution_matches_conv2d():
    rows, columns = np.nonzero(np.hypot(*np.ogrid[-6:7, -8:9]) < 6.5)
    scan = triangulate_scan(
        Shape(np.column_stack([columns, rows, 0 * rows]), pixels=np.column_stack([rows, columns]))
    )
    layer, x = train.PatchConvolution(3, 2, 25).double(), torch.randn(len(rows), 3, dtype=torch.float64)
    image = x.new_zeros(3, 13, 17)
    image[:, rows, columns] = x.T
    filters = layer.linear.weight.view(2, 5, 5, 3).permute(0, 3, 1, 2)
    expected = functional.conv2d(image, filters, layer.linear.bias, padding=2)[:, rows, columns].T
    torch.testing.assert_close(
        layer(x, to_sparse_matrix(Operators(scan)["pixel-patches"].operator)), expected
    )


def test_learned_diffusion_solves_the_heat_equation():
    layer, x, _, _ = build_case("learned_diffusion")
    matrices = OPERATORS["laplacian"]
    exact = expm(-layer.log_times[0].exp().item() * matrices.stiffness.toarray() / matrices.mass[:, None])
    torch.testing.assert_close(layer(x, get_spectrum(N))[:, 0], to_double(exact) @ x[:, 0], atol=1e-4, rtol=0)


def test_gcnn_is_invariant_to_the_angular_origin():
    layer, x, (patches,), _ = build_case("geodesic")
    rotations = np.random.default_rng(0).integers(RAYS, size=(N, 1, 1))
    rows = np.arange(N * RINGS).reshape(N, RINGS, 1) * RAYS + (np.arange(RAYS) + rotations) % RAYS
    before, after = layer(x, patches), layer(x, to_sparse_matrix(get_geodesic_operator()[rows.ravel()]))
    assert not torch.allclose(before, after)
    torch.testing.assert_close(*map(train.AngularMaxPooling(), (before, after)))


@pytest.mark.parametrize("name", ["fixed_window", "learned_windows", "spectral", "spline"])
def test_layer_is_invariant_to_eigenvector_signs(name):
    layer, x, (basis,), _ = build_case(name)
    flipped = basis._replace(vectors=basis.vectors * torch.tensor([-1, 1, -1] * (K // 3)))
    torch.testing.assert_close(layer(x, flipped), layer(x, basis))


def test_gradient_features_are_invariant_to_the_tangent_basis():
    layer, x, (gradient,), _ = build_case("gradient_features")
    operator = OPERATORS["gradient"].operator
    rotated = operator[np.arange(2 * N) ^ 1] * np.tile([1, -1], N)[:, None]
    torch.testing.assert_close(layer(x, to_sparse_matrix(rotated.tocsr())), layer(x, gradient))


def test_mixture_weights_are_periodic_in_the_angle():
    angles = torch.tensor([np.pi - 1e-6, 1e-6 - np.pi])
    terms = train.compute_gaussian_terms(train.embed_polar_coordinates(torch.ones(2), angles), torch.ones(2))
    torch.testing.assert_close(*train.MixtureConvolution(1, 1).compute_weights(terms))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.pyg
def test_mixture_matches_pytorch_geometric():
    peer = (
        pytest.importorskip("torch_geometric.nn").GMMConv(3, 2, 3, 5, aggr="add", root_weight=False).double()
    )
    layer, x, (neighbours, terms), _ = build_case("mixture")
    terms[:, -1], peer.root = 0, None
    peer.mu.data, peer.sigma.data, peer.bias.data = (
        layer.means[0],
        layer.log_sigmas[0].exp(),
        layer.linear.bias,
    )
    peer.g.data = layer.linear.weight.view(2, 5, 3).permute(2, 1, 0).flatten(1)
    edges = torch.stack([neighbours.indices, torch.repeat_interleave(neighbours.indptr.diff())]).long()
    torch.testing.assert_close(layer(x, neighbours, terms), peer(x, edges, terms[:, 3:6]))
