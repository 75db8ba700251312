# Options and their defaults: torchsurv-mix fit model=dynamic --help
name: dynamic
