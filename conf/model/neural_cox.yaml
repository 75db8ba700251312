# Options and their defaults: torchsurv-mix fit model=neural_cox --help
name: neural_cox
