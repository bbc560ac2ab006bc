"""What connects notebooks and the command line to the library."""
