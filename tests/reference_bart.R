# Prints R_SURVIVAL in tests/models/test_bart.py: mean, lower and upper for three profiles at times 50 and 200.
library(BART)
veteran <- survival::veteran
bin <- findInterval(veteran$time, c(20, 50, 100, 200), left.open = TRUE) + 1
new <- cbind(karno = c(30, 60, 80), age = c(60, 50, 68), diagtime = c(5, 12, 3))
set.seed(1)
invisible(capture.output(fit <- surv.bart(
  as.matrix(veteran[colnames(new)]), times = bin, delta = veteran$status, x.test = new,
  ntree = 50, nskip = 1000, ndpost = 10000, keepevery = 20
)))
survival <- fit$surv.test[, c(2, 4, 7, 9, 12, 14)]
print(round(cbind(colMeans(survival), t(apply(survival, 2, quantile, c(0.025, 0.975)))), 3))
