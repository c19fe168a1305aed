"""What every part may use: the errors, limits, query options, memory budget and small helpers."""
