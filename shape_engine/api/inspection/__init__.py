"""Listing, summarising and rendering datasets, operators, models and runs."""
