# @package _global_
defaults:
  - /published/synthia2cs_cbst
  - override /data: synthia2cs
  - override /encoder: resnet101_cbst
  - override /decoder: deeplabv2_four

name: synthia2cs_cbst
