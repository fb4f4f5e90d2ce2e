# @package _global_
defaults:
  - /recipe/plain
  - override /encoder: resnet50
  - override /decoder: deeplabv2

row: r50_deeplabv2
