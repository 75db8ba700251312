# Options and their defaults: torchsurv-mix fit model=distributed_lag --help
name: distributed_lag
