defaults:
  - trainer: default
  - _self_

models: null      # null is the default model
scenarios: null   # null is all of them
replicates: 20
seed: 0
simulation: {}    # options that change every scenario, such as simulation.subjects=5000
out: null         # null is a new folder under checkpoints/
overwrite: false
