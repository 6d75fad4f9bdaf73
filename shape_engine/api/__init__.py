"""One function for each command, in a module that is named as the command."""

import lazy_loader

# The names are listed in __init__.pyi and imported on first use, which keeps start-up short.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
