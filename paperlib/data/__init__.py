"""Finding, verifying, reading and augmenting data sets."""
