# Options and their defaults: torchsurv-mix fit model=anova_gp --help
name: anova_gp
