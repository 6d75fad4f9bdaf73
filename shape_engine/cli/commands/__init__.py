"""One module for each command, in the same packages as in `api`. Heavy imports are deferred."""
