"""The public index classes: `BaseIndex`, and `Index` for one file."""
