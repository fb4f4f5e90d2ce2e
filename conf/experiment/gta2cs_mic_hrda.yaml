# @package _global_
defaults:
  - override /data: gta2cs_hr
  - override /loss: mic

name: gta2cs_mic_hrda
hrda: {detail: 512}
