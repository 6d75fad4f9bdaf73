"""The built-in operators.

The registry imports every module below this package except those named `*_kernels`. Only those may import
numba at the top, and an operator imports them inside `compute`, so that parsing a spec stays fast.
"""
