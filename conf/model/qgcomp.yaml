# Options and their defaults: torchsurv-mix fit model=qgcomp --help
name: qgcomp
