# @package _global_
# The recipe of experiment=folders in a few minutes on a CPU.
encoder: {blocks: 8}
data:
  crop: 132
  holdout_megapixels: 10.0
loss:
  self_training: {momentum: 0.98}
schedule: {steps: "${oc.select:regime.quick_steps,600}", frozen_blocks: 2}
trainer: {validate_every: "${schedule.steps}"}
