"""Building blocks of fitted hazards."""
