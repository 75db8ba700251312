defaults:
  - default

strategy: ddp
devices: 2
