# @package _global_
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      loss.feature_distance.weight: 0,0.001,0.002,0.005,0.01,0.02
      seed: 0,1,2

sweep:
  name: lambda_fd
