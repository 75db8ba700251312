# Options and their defaults: torchsurv-mix fit model=bkmr --help
name: bkmr
