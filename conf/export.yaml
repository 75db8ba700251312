checkpoint: null
start: null
level: 0.95
out: null  # null is a new folder under checkpoints/
overwrite: false
