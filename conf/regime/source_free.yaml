# @package _global_
# Adapts the model of `init` to the target. The source is never read.
regime:
  name: source_free
  adapt: true
  train_on: labelled_target
  quick_steps: 300 # as many as preset=quick adapts for with a source
method: source_free
safeguard: true
loss:
  anchor: 0.3 # the share of the teacher that stays the starting model
  rare_below: 0.02 # without labels, the starting model labels any class with less than this share of the pixels
