# @package _global_
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.rcs.temperature: 0.001,0.01,0.05,0.1,1
      seed: 0,1,2

sweep:
  name: temperature
