"""The models: each joins a likelihood, layers and a solver."""
