"""The kernels that find the top k documents of one segment."""
