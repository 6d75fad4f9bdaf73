"""Images of shapes and fields."""
