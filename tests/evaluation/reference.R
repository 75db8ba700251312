# From the repository root: Rscript tests/evaluation/reference.R > tests/evaluation/reference.json
suppressMessages(library(survival))
example <- function(name) read.csv(file.path("torchsurv_mix/data/examples", paste0(name, ".csv")))
veteran <- example("veteran")
i <- seq_len(nrow(veteran))
veteran <- transform(veteran, w = 1 + i %% 3 / 2, group = i %% 20)
pbc2 <- example("pbc2")
mgus2 <- example("mgus2")
mgus2 <- transform(mgus2, t = ifelse(pstat == 1, ptime, futime), e = factor(ifelse(pstat == 1, 1, 2 * death)))
flchain <- subset(transform(example("flchain"), exit = age + futime / 365.25), futime > 0)
tight <- coxph.control(eps = 1e-11, iter.max = 50)

checks <- function(fit) {
  ranked <- concordance(fit)
  tests <- lapply(c(km = "km", rank = "rank", identity = "identity", log = "log"),
                  function(transform) unname(cox.zph(fit, transform)$table[, "chisq"]))
  list(concordance = ranked$concordance, se = sqrt(ranked$var), tests = tests,
       martingale = head(unname(residuals(fit)), 20), deviance = head(unname(residuals(fit, "deviance")), 20),
       schoenfeld_squares = unname(colSums(residuals(fit, "schoenfeld", weighted = FALSE)^2)))
}
curve <- function(fit, times) {
  at <- summary(fit, times = times)
  list(times = times, survival = at$surv, se = at$std.err, lower = at$lower, upper = at$upper,
       hazard = at$cumhaz, hazard_se = at$std.chaz)
}
days <- c(30, 100, 200)
lung <- Surv(time, status) ~ karno + age + celltype + trt
plain <- coxph(lung, veteran, control = tight)
incidence <- summary(survfit(Surv(t, e) ~ 1, mgus2), times = c(60, 240))
cat(jsonlite::toJSON(auto_unbox = TRUE, digits = 10, list(
  efron = checks(plain),
  breslow = checks(coxph(lung, veteran, ties = "breslow", control = tight)),
  weighted = checks(coxph(lung, veteran, weights = w, control = tight)),
  clustered = checks(coxph(lung, veteran, cluster = group, control = tight)),
  strata = checks(coxph(Surv(time, status) ~ karno + age + trt + strata(celltype), veteran, control = tight)),
  start_stop = checks(coxph(Surv(tstart, tstop, death == 2) ~ age + log(albumin) + log(bili), pbc2, cluster = id, control = tight)),
  age_scale = checks(coxph(Surv(age, exit, death) ~ kappa + lambda + sex, flchain, control = tight)),
  scaled_schoenfeld_squares = unname(colSums(sweep(residuals(plain, "scaledsch"), 2, coef(plain))^2)),
  uno = concordance(plain, timewt = "n/G2", ymax = 200)$concordance,
  curves = list(
    plain = curve(survfit(Surv(time, status) ~ 1, veteran, robust = TRUE, conf.type = "log-log"), days),
    weighted = curve(survfit(Surv(time, status) ~ 1, veteran, weights = w, robust = TRUE, conf.type = "log-log"), days),
    clustered = curve(survfit(Surv(time, status) ~ 1, veteran, cluster = group, conf.type = "log-log"), days),
    start_stop = curve(survfit(Surv(tstart, tstop, death == 2) ~ 1, pbc2, id = id, robust = TRUE, conf.type = "log-log"), c(1000, 3000)),
    age_scale = curve(survfit(Surv(age, exit, death) ~ 1, flchain, id = seq_along(age), robust = TRUE, conf.type = "log-log"), c(70.001, 80.001))
  ),
  incidence = list(estimate = incidence$pstate[, 2], se = incidence$std.err[, 2])
)), "\n", sep = "")
