# @package _global_
defaults:
  - /published/synthia2cs_corda
  - override /data: synthia2cs
  - override /encoder: resnet101_corda
  - override /decoder: deeplabv2

name: synthia2cs_corda
