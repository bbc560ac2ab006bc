"""Layers that need nothing but torch."""
