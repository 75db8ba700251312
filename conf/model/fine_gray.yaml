# Options and their defaults: torchsurv-mix fit model=fine_gray --help
name: fine_gray
