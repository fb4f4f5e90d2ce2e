# @package _global_
defaults:
  - /recipe/plain
  - override /encoder: mit_b5
  - override /decoder: segformer

row: fd_things
loss:
  feature_distance: {weight: 0.005}
