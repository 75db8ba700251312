"""What models share. Every other module of `models` is one model."""
