# Options and their defaults: torchsurv-mix fit model=coxnet --help
name: coxnet
