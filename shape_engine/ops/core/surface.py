"""The cleaned surface, on which every other operator is computed."""

from .arrays import Array
from .result import Result, float64, result_class


@result_class
class Surface(Result):
    """A shape after repair, subsampling and scaling. Its n vertices keep their order in the file.

    Attributes:
        vertices: (n, 3) float64, the file's coordinates times `scale`.
        triangles: (m, 3), oriented outward. For a point cloud, the union of each point's local
            triangulation, which covers the surface three times.
        normals: (n, 3) outward unit normals; those of a scan face its camera.
        source_index: (n,) each vertex's index in the file.
        surface_index: For each vertex of the file, the index of its representative: itself, the vertex that
            it was merged into, or the nearest one.
        is_cloud: Whether the shape is a point cloud.
        scale: The factor that was applied to the file's coordinates.
        area: The area after scaling.
        unit: The characteristic length. Operators measure radii in it, and times in its square.
        repairs: The count of each defect that cleaning found.
    """

    vertices: Array = float64()
    triangles: Array
    normals: Array
    source_index: Array
    surface_index: Array
    is_cloud: bool
    scale: float
    area: float
    unit: float
    repairs: dict[str, int]

    @property
    def faces(self) -> Array:
        """(m, 3) the faces of a mesh; empty for a point cloud."""
        return self.triangles[:0] if self.is_cloud else self.triangles

    @property
    def cover(self) -> int:
        """The number of times that `triangles` covers the surface."""
        return 3 if self.is_cloud else 1
