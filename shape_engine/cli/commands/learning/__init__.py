"""Training, evaluating and applying models."""
