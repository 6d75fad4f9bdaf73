"""Local charts and sparse patch operators."""
