"""The baseline for `engine ingest`: eigsh and np.savez in a process pool.

It reads, cleans and assembles with shape_engine, so that both solve identical eigenproblems.
Usage: python -m benchmarks.ingest.eigsh_script INPUT_DIRECTORY OUTPUT_DIRECTORY PROCESS_COUNT
"""

import sys
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np
from scipy.sparse import diags_array
from scipy.sparse.linalg import eigsh

import shape_engine as se
from shape_engine.ops import CleanedSurface, Curvature, Laplacian, Operators, Placement
from shape_engine.ops.geometry.elements import Elements
from shape_engine.ops.operators.spectral.anisotropic import iter_anisotropic_stiffnesses


def solve_eigenpairs(stiffness, mass, k):
    values, vectors = eigsh(stiffness.tocsc(), k, diags_array(mass).tocsc(), sigma=-0.01)
    return values.astype(np.float32), vectors.astype(np.float32)


def process_file(output_directory, path):
    operators = Operators(se.read(path), Placement())
    surface, matrices, curvatures = map(operators.cleaned, (CleanedSurface(), Laplacian(), Curvature()))
    values, vectors = solve_eigenpairs(matrices.stiffness, matrices.mass, 128)
    elements = Elements(surface)
    stiffnesses = iter_anisotropic_stiffnesses(
        surface, curvatures, elements, np.full(8, 10.0), np.arange(8) * np.pi / 8
    )
    mass = elements.compute_lumped_mass()
    spectra, bases = zip(*(solve_eigenpairs(stiffness, mass, 64) for stiffness in stiffnesses), strict=True)
    np.savez(
        output_directory / path.stem, values=values, vectors=vectors, mass=mass, spectra=spectra, bases=bases
    )


if __name__ == "__main__":
    input_directory, output_directory, process_count = sys.argv[1:]
    Path(output_directory).mkdir()
    with Pool(int(process_count)) as pool:
        pool.map(
            partial(process_file, Path(output_directory)),
            sorted(Path(input_directory).glob("*.off")),
            chunksize=1,
        )
