# Prints reference.json. From the repository root: Rscript tests/reference.R > tests/reference.json
suppressMessages({library(survival); library(survey)})
example <- function(name) read.csv(file.path("torchsurv_mix/data/examples", paste0(name, ".csv")))
veteran <- example("veteran")
i <- seq_len(nrow(veteran))
veteran <- transform(veteran, w = 1 + i %% 3 / 2, group = i %% 20, psu = i %% 3, layer = i %% 7)
pbc2 <- example("pbc2")
flchain <- subset(transform(example("flchain"), exit = age + futime / 365.25), futime > 0)
tight <- coxph.control(eps = 1e-11, iter.max = 50)

values <- function(fit, data = NULL, times = NULL, start = 0) {
  out <- list(coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))))
  if (!inherits(fit, "svycoxph")) out$loglik <- fit$loglik[2]
  if (is.null(data)) return(out)
  survival <- summary(survfit(fit, data[1, ]), times = c(start, times))$surv
  c(out, list(start = start, times = times, survival = survival[-1] / survival[1]))
}
days <- c(30, 100, 200)
lung <- Surv(time, status) ~ karno + age + celltype + trt
liver <- Surv(tstart, tstop, death == 2) ~ age + log(albumin) + log(bili)
design <- svydesign(~psu, strata = ~layer, weights = ~w, nest = TRUE, data = veteran)
periods <- survSplit(Surv(time, status) ~ ., veteran, cut = c(20, 60, 150), episode = "bin")
pooled <- glm(status ~ karno + age + celltype + trt + factor(bin), binomial, periods, epsilon = 1e-13)
pooled_design <- svydesign(~psu, strata = ~layer, weights = ~w, nest = TRUE, data = periods)
pooled_survey <- svyglm(formula(pooled), pooled_design, family = quasibinomial, epsilon = 1e-13)
slopes <- function(fit) list(coef = unname(coef(fit)[2:7]), se = unname(sqrt(diag(vcov(fit)))[2:7]))
cat(jsonlite::toJSON(auto_unbox = TRUE, digits = 10, pretty = TRUE, list(
  pooled_logistic = slopes(pooled),
  pooled_logistic_survey = slopes(pooled_survey),
  efron = values(coxph(lung, veteran, control = tight), veteran, days),
  breslow = values(coxph(lung, veteran, ties = "breslow", control = tight), veteran, days),
  robust = values(coxph(lung, veteran, robust = TRUE, control = tight)),
  weighted = values(coxph(lung, veteran, weights = w, control = tight), veteran, days),
  clustered = values(coxph(lung, veteran, cluster = group, control = tight)),
  weighted_clustered = values(coxph(lung, veteran, weights = w, cluster = group, control = tight)),
  survey = values(svycoxph(lung, design, control = tight)),
  strata = values(coxph(Surv(time, status) ~ karno + age + trt + strata(celltype), veteran, control = tight), veteran, days),
  start_stop = values(coxph(liver, pbc2, control = tight), pbc2, days),
  start_stop_clustered = values(coxph(liver, pbc2, cluster = id, control = tight)),
  age_scale = values(coxph(Surv(age, exit, death) ~ kappa + lambda + sex, flchain, control = tight), flchain, c(65, 70), 60)
)), "\n", sep = "")
