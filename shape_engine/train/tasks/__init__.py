"""Tasks: what is learned, from which samples, and how it is scored."""
