# A small lung cancer trial, in days.
defaults:
  - file
  - _self_

example: veteran
time: time
event: status
exposures: [karno, diagtime]
covariates: [age, celltype, trt]
