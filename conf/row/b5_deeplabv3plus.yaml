# @package _global_
defaults:
  - /recipe/plain
  - override /encoder: mit_b5
  - override /decoder: deeplabv3plus

row: b5_deeplabv3plus
