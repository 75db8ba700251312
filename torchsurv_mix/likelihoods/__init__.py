"""Each likelihood, written once and batched over draws."""
