# Two correlated free light chains and death, in days.
defaults:
  - file
  - _self_

example: flchain
time: futime
event: death
exposures: [kappa, lambda]
covariates: [age, sex]
log: [kappa, lambda]
