# @package _global_
# DAFormer's: α = 0.999 and FD, with the data's own RCS and Crop PL settings.
method: daformer
safeguard: false
loss:
  self_training: {momentum: 0.999, policy: paper}
  dice: {weight: 0.0}
  feature_distance: {weight: 0.005}
