"""Writers of shape files."""
