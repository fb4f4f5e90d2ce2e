# @package _global_
defaults:
  - /published/gta2cs_corda
  - override /data: gta2cs
  - override /encoder: resnet101_corda
  - override /decoder: deeplabv2

name: gta2cs_corda
