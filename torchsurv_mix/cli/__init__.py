"""The torchsurv-mix command."""
