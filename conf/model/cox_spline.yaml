# Options and their defaults: torchsurv-mix fit model=cox_spline --help
name: cox_spline
