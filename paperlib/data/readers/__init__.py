"""The file formats. Each reader takes a `Source`, and returns the `FileArray`s that it holds."""
