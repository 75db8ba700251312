"""From a table to the tensors that models fit."""
