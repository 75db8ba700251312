# The numbers in test_joint_causes.py. Run from the repository's root.
library(survival)
d <- read.csv("torchsurv_mix/data/examples/mgus2.csv")
d$time <- ifelse(d$pstat == 1, d$ptime, d$futime)
d$cause <- ifelse(d$pstat == 1, 1, 2 * d$death)
d <- d[!is.na(d$mspike), ]
d$any <- d$cause > 0
long <- survSplit(Surv(time, any) ~ mspike + age + sex + cause, d, cut = c(24, 60, 120), episode = "bin")
long$age <- long$age - 70
fit <- nnet::multinom(factor(cause * any) ~ mspike + age + sex + factor(bin), long, reltol = 1e-15, maxit = 1000)
print(coef(fit)[, 2:4], digits = 8)
print(summary(fit)$standard.errors[, 2:4], digits = 8)
print(logLik(fit), digits = 10)
