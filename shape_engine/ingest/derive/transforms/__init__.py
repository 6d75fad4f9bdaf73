"""One module for each type of derivation."""
