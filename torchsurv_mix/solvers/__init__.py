"""Optimisers that fit many draws at once."""
