"""Shapes, operator specs and numerical routines on arrays."""

import lazy_loader

# The names are listed in __init__.pyi and imported on first use, to keep start-up fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
