# Three blood markers and death in monoclonal gammopathy, in months.
defaults:
  - file
  - _self_

example: mgus2
time: futime
event: death
exposures: [hgb, creat, mspike]
covariates: [age, sex]
log: [creat]
