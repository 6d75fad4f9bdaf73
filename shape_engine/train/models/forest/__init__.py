"""Random forests over many labels (Breiman 2001; Rodolà et al. 2014), on plain arrays."""
