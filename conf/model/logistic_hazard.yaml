# Options and their defaults: torchsurv-mix fit model=logistic_hazard --help
name: logistic_hazard
