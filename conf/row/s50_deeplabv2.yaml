# @package _global_
defaults:
  - /recipe/plain
  - override /encoder: resnest50
  - override /decoder: deeplabv2

row: s50_deeplabv2
