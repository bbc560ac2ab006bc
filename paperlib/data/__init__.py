"""Finding, verifying and reading data sets."""
