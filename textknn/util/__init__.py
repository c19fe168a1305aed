"""Small helpers that know nothing about indexes."""
