"""The patch primitive, and its kernels for each device."""
