# What Hydra's sweeper and launchers see of a sweep: the options that one trial changes.
defaults:
  - _self_
  - override hydra/sweeper: optuna
  - override hydra/job_logging: disabled
  - override hydra/hydra_logging: disabled

model: {}

hydra:
  output_subdir: null
  job:
    chdir: false
  sweeper:
    max_failure_rate: 1.0
