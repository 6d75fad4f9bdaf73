"""Reading and writing shapes, labels and tables."""
