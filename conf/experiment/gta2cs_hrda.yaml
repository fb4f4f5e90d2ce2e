# @package _global_
defaults:
  - override /data: gta2cs_hr

name: gta2cs_hrda
hrda: {detail: 512}
