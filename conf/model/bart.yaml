# Options and their defaults: torchsurv-mix fit model=bart --help
name: bart
