# Options and their defaults: torchsurv-mix fit model=gp --help
name: gp
