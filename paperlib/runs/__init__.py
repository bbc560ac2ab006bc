"""Storing trials, and launching them locally or on Ray."""
