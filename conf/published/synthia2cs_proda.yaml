# @package _global_
defaults: [gta2cs_proda, _self_]

data:
  source: {resize: [1280, 760]}
loss:
  cropping: {source_scales: [0.859, 2.578]}
  denoising: {uniform: 0.0}
