"""The trainer, its step, optimizer, checkpoints and validation."""
