# @package _global_
defaults:
  - /recipe/plain
  - override /encoder: resnet101
  - override /decoder: isanet

row: r101_isanet
