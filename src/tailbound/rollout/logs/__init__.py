"""Episodes that were recorded elsewhere."""
