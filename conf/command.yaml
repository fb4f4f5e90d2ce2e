# What every command shares: Hydra itself writes no files and sets up no logging.
defaults:
  - _self_
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

plugins: [] # .py files or modules that register methods, policies, encoders, decoders or data sets

hydra:
  output_subdir: null
  run:
    dir: .
