"""textknn."""
