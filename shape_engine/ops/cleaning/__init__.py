"""Repair of meshes and point clouds into the surface on which operators are computed."""
