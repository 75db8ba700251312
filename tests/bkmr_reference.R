# Prints bkmr_reference.json. From the repository root: Rscript tests/bkmr_reference.R > tests/bkmr_reference.json
suppressMessages({library(survival); library(bkmr)})
veteran <- read.csv("torchsurv_mix/data/examples/veteran.csv")
exposures <- c("karno", "prior", "age", "diagtime")
standard <- function(x) (x - mean(x)) / sqrt(mean((x - mean(x))^2))
veteran[exposures] <- lapply(veteran[exposures], standard)
veteran$status <- veteran$status * (veteran$time <= 150)
veteran$time <- pmin(veteran$time, 150)
priors <- list(mu.lambda = 1, sigma.lambda = 1, lambda.jump = 2, r.jump2 = 0.04)
# The Monte Carlo error of a mean, from 20 batches.
summarised <- function(draws) {
  batches <- apply(draws, 2, function(x) sd(tapply(x, cut(seq_along(x), 20), mean)) / sqrt(20))
  list(mean = unname(colMeans(draws)), error = unname(batches))
}

posterior <- function(y, Z, X, new, ...) {
  set.seed(1)
  fit <- suppressMessages(kmbayes(y, Z, X, iter = 16000, family = "binomial", varsel = TRUE, verbose = FALSE,
                                  control.params = priors, starting.values = list(r = 0.02, lambda = 1), ...))
  h <- SamplePred(fit, Znew = new, Xnew = matrix(0, 1, ncol(X)), sel = seq(1001, 16000, 30))
  list(inclusion = summarised(fit$delta[-(1:1000), tail(seq_len(ncol(Z)), 4)]), contrast = summarised(h[, 1:4] - h[, 5:8]))
}
# Each exposure one deviation above its mean, against one below, in the middle period.
ends <- rbind(diag(4), -diag(4))
periods <- survSplit(Surv(time, status) ~ ., veteran, cut = c(25, 70), episode = "bin")
time <- standard(1:3)[periods$bin]
# bkmr inverts the ratio of its move probabilities. That ratio is one while a group of several is in, as karno's is.
cat(jsonlite::toJSON(digits = 4, pretty = TRUE, list(
  componentwise = posterior(periods$status, cbind(time, as.matrix(periods[exposures])),
                            model.matrix(~ 0 + factor(bin) + trt, periods), cbind(0, ends), ztest = 2:5),
  grouped = posterior(veteran$status, as.matrix(veteran[exposures]), cbind(1, veteran$trt), ends, groups = c(1, 1, 2, 2))
)), "\n", sep = "")
