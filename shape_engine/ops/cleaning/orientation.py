"""Choice of the outward side of a surface."""

import numpy as np

from ..core.arrays import Array, compute_dots, compute_norms, normalize_vectors, sum_by

# A patch is nearly closed if its area vectors sum to less than this fraction of its area.
_MAX_OPEN_FRACTION = 0.4
# Below this fraction of area ** 1.5, the sign of a patch's volume is unreliable.
_MIN_VOLUME_RATIO = 1e-3


def compute_outward_signs(
    centres: Array, area_vectors: Array, patches: Array, viewpoint: Array | None, file_normals: Array | None
) -> tuple[Array, Array]:
    """Find the consistently oriented patches that face inward.

    A scan faces its camera. A nearly closed patch has a positive signed volume. An open patch could face
    either way, so it follows the majority of `file_normals`, or without them its signed volume.

    Args:
        centres: (m, 3) the position of each element, which is a face or a point.
        area_vectors: (m, 3) each element's normal times its area.
        patches: (m,) each element's patch index.
        viewpoint: (3,) the camera position, or None.
        file_normals: (m, 3) the normals in the file, of any length, or None.

    Returns:
        (m,) signs, -1 where the element must be flipped, and (m,) bool, false where `file_normals` decided.
    """
    patch_count, areas = int(patches.max()) + 1, compute_norms(area_vectors)
    is_certain = np.ones(patch_count, bool)

    def compute_flux(directions: Array) -> Array:
        return np.bincount(patches, compute_dots(area_vectors, directions))

    if viewpoint is not None:
        scores = compute_flux(normalize_vectors(viewpoint - centres))
    else:
        patch_areas, offsets = np.bincount(patches, areas), centres - centres.mean(axis=0)
        moments = sum_by(patches, areas[:, None] * offsets, patch_count)
        patch_centres = moments / np.where(patch_areas > 0, patch_areas, 1)[:, None]
        scores = compute_flux(offsets - patch_centres[patches]) / 3
        if file_normals is not None:
            open_areas = compute_norms(sum_by(patches, area_vectors, patch_count))
            has_volume = np.abs(scores) > _MIN_VOLUME_RATIO * patch_areas**1.5
            is_certain = has_volume & (open_areas < _MAX_OPEN_FRACTION * patch_areas)
            scores = np.where(is_certain, scores, compute_flux(normalize_vectors(file_normals)))
    return np.where(scores[patches] < 0, -1, 1), is_certain[patches]
