# Options and their defaults: torchsurv-mix fit model=forest --help
name: forest
