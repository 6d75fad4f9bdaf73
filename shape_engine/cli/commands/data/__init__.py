"""Creating datasets, computing their operators and exporting them."""
