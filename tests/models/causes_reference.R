# Writes causes_reference.json. Run from the repository's root: Rscript tests/models/causes_reference.R
suppressMessages({library(survival); library(cmprsk); library(pec); library(prodlim); library(jsonlite)})
d <- na.omit(read.csv("torchsurv_mix/data/examples/mgus2.csv"))
d$time <- ifelse(d$pstat == 1, d$ptime, d$futime)
d$cause <- ifelse(d$pstat == 1, 1, 2 * d$death)
x <- model.matrix(~ mspike + hgb + age + sex, d)[, -1]
times <- c(60, 120, 240)
result <- list(times = times)

result$crr <- lapply(1:2, function(cause) {
  fit <- crr(d$time, d$cause, x, failcode = cause, gtol = 1e-12)
  curves <- predict(fit, x[1:2, ])
  list(coef = unname(fit$coef), se = unname(sqrt(diag(fit$var))), loglik = fit$loglik,
       incidence = c(curves[findInterval(times, curves[, 1]), -1]))
})
crude <- timepoints(cuminc(d$time, d$cause, d$sex), times)
result$cuminc <- list(groups = rownames(crude$est), estimate = unname(crude$est), se = unname(sqrt(crude$var)))

# Packages order tied events, entries and censoring differently, so the rest has no ties.
d$time <- d$time + d$id / 2000
d$entry <- ifelse(d$id %% 3 == 0, d$time * (d$id %% 7 + 0.5) / 8, 0)
long <- finegray(Surv(entry, time, factor(cause)) ~ mspike + hgb + age + strata(sex) + sex, d, id = id, etype = "1")
fit <- coxph(Surv(fgstart, fgstop, fgstatus) ~ mspike + hgb + age + strata(sex), long, weights = fgwt)
result$late_entry_strata <- unname(coef(fit))

fit <- crr(d$time, d$cause, x, gtol = 1e-12)
curves <- predict(fit, x)
risk <- list(matrix(curves[findInterval(120, curves[, 1]), -1]))
result$wolbers <- cindex(risk, Hist(time, cause) ~ 1, d, eval.times = 120, cause = 1, verbose = FALSE)$AppCindex[[1]]
scores <- riskRegression::Score(risk, Hist(time, cause) ~ 1, d, times = 120, cause = 1, null.model = FALSE)
result$brier <- scores$Brier$score$Brier
result$auc <- scores$AUC$score$AUC

v <- read.csv("torchsurv_mix/data/examples/veteran.csv")
fit <- survreg(Surv(time, status) ~ karno + age + celltype, v)
result$weibull <- list(coef = unname(-coef(fit)[-1] / fit$scale), shape = 1 / fit$scale,
                       intercept = unname(-coef(fit)[1] / fit$scale - log(fit$scale)),
                       quartile = unname(predict(fit, v[1:3, ], type = "quantile", p = 0.25)))
write_json(result, "tests/models/causes_reference.json", digits = 10, auto_unbox = TRUE, pretty = TRUE)
