# Options and their defaults: torchsurv-mix fit model=cox --help
name: cox
