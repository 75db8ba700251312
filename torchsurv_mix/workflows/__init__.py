"""Work that fits several models, or one many times."""
