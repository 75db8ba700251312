"""Hydra configuration, shipped as torchsurv_mix.conf."""
