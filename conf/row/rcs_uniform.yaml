# @package _global_
defaults:
  - /recipe/plain
  - override /encoder: mit_b5
  - override /decoder: segformer

row: rcs_uniform
data:
  rcs: {enabled: true, temperature: .inf}
