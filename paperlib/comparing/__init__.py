"""`fit` and `compare`: training your own models on your own data."""
