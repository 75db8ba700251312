# Options and their defaults: torchsurv-mix fit model=ensemble --help
name: ensemble
