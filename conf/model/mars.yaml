# Options and their defaults: torchsurv-mix fit model=mars --help
name: mars
