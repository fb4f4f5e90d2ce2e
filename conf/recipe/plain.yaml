# @package _global_
# Plain self-training: α = 0.99, and no RCS, FD or Crop PL.
method: daformer
safeguard: false
loss:
  self_training: {momentum: 0.99, ignored_rows: [0, 0], policy: paper}
  dice: {weight: 0.0}
  feature_distance: {weight: 0.0}
data:
  rcs: {enabled: false}
