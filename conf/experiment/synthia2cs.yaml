# @package _global_
defaults:
  - optional /published: synthia2cs_${row} # the recipe of the rows cbst, proda and corda
  - override /data: synthia2cs

name: synthia2cs
