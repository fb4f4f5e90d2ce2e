# @package _global_
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: cbst,r101_deeplabv2,corda,proda,full_daformer
      regime: uda
      seed: 0,1,2

# For the report: each row's label and, by experiment, the published mIoU that the paper quotes.
sweep:
  name: comparison
  title: DAFormer and the methods before it
  rows:
    cbst: {label: CBST, gta2cs: {uda: 45.9}, synthia2cs: {uda: 42.6}}
    r101_deeplabv2: {label: DACS, gta2cs: {uda: 52.1}, synthia2cs: {uda: 48.3}}
    corda: {label: CorDA, gta2cs: {uda: 56.6}, synthia2cs: {uda: 55.0}}
    proda: {label: ProDA, gta2cs: {uda: 57.5}, synthia2cs: {uda: 55.5}}
    full_daformer: {label: DAFormer, gta2cs: {uda: 68.3}, synthia2cs: {uda: 60.9}}
