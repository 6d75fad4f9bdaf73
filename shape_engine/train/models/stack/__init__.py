"""Networks that are written as a stack of layers."""
