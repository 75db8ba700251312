# Options and their defaults: torchsurv-mix fit model=pam --help
name: pam
