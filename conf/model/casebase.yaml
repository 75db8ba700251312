# Options and their defaults: torchsurv-mix fit model=casebase --help
name: casebase
