device: auto  # auto, cpu, cuda or cuda:N
