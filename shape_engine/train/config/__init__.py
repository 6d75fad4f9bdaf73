"""Presets and settings as plain data. Nothing here imports torch."""
