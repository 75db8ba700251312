# Prints penalised_reference.json. From the repository root:
# Rscript tests/models/penalised_reference.R > tests/models/penalised_reference.json
suppressMessages({library(survival); library(mgcv); library(glmnet)})
example <- function(name) read.csv(file.path("torchsurv_mix/data/examples", paste0(name, ".csv")))
veteran <- example("veteran")
i <- seq_len(nrow(veteran))
veteran <- transform(veteran, w = 1 + i %% 3 / 2, untied = time + i / 1000)
flchain <- subset(example("flchain")[seq(1, 7874, 4), ], futime > 0)

spline <- gam(futime ~ ti(kappa, k = 5) + ti(lambda, k = 5) + ti(age, k = 5) + ti(kappa, age, k = 5) + sex,
              family = cox.ph, weights = death, method = "REML",
              data = transform(flchain, kappa = log(kappa), lambda = log(lambda)))
profiles <- data.frame(kappa = c(0.5, 1, 2, 4), lambda = c(1, 1.5, 2, 3), age = c(60, 80, 70, 65), sex = "F")
logged <- transform(profiles, kappa = log(kappa), lambda = log(lambda), futime = 3000)

x <- as.matrix(veteran[c("karno", "diagtime", "prior", "age")])
lambdas <- c(0.3, 0.1, 0.03, 0.003)
path <- function(alpha, ...) {
  # glmnet rescales the penalty factors to mean one, so lambda is scaled back.
  fit <- glmnet(x, Surv(veteran$untied, veteran$status), family = "cox", alpha = alpha, lambda = lambdas * 3 / 4,
                penalty.factor = c(1, 1, 1, 0), thresh = 1e-14, ...)
  unname(t(as.matrix(coef(fit))))
}

quartile <- function(v) cut(v, c(-Inf, quantile(v, 1:3 / 4), Inf), labels = FALSE) - 1
scored <- coxph(Surv(time, status) ~ quartile(karno) + quartile(diagtime) + quartile(age) + trt, veteran)

cat(jsonlite::toJSON(auto_unbox = TRUE, digits = 10, pretty = TRUE, list(
  spline = list(edf = summary(spline)$edf, sex = summary(spline)$p.table[1, 1:2], profiles = as.list(profiles),
                survival = as.vector(predict(spline, logged, type = "response"))),
  net = list(lambdas = lambdas, lasso = path(1), half = path(0.5), ridge = path(0), weighted = path(0.5, weights = veteran$w)),
  quartiles = list(coef = unname(coef(scored)), joint_se = sqrt(sum(vcov(scored)[1:3, 1:3])))
)), "\n", sep = "")
