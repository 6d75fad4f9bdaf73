"""Evaluation of predictions against ground truth. This package imports neither torch nor `train`."""
