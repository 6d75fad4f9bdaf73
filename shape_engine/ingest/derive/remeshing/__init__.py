"""The local mesh operations of remeshing: edge split, collapse and flip, and vertex relaxation."""
