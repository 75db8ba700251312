device: auto       # auto, cpu, cuda or cuda:N
accelerator: auto  # Lightning's name for the same choice: auto, cpu or gpu
devices: 1         # processes or GPUs that share out the draws, a list of GPUs, or auto for every GPU
strategy: auto     # ddp also joins the processes that torchrun started
precision: 32-true # or 64-true, bf16-mixed
logger: null       # csv or tensorboard
resume: false      # true saves the state of training, and goes on from any that is saved
save_every: 30     # seconds between those saves
folder: null       # for the logs and that state; null is training/ under out
