"""Term weights, scoring and the top k."""
