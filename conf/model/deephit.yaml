# Options and their defaults: torchsurv-mix fit model=deephit --help
name: deephit
