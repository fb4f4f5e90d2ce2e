# @package _global_
defaults:
  - optional /published: gta2cs_${row} # the recipe of the rows cbst, proda and corda
  - override /data: gta2cs

name: gta2cs
