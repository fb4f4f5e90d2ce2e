# @package _global_
# The method and its network. gta2cs and synthia2cs add the published recipe; other experiments keep their own.
defaults:
  - override /encoder: resnet101_corda
  - override /decoder: deeplabv2

row: corda
method: corda
