# @package _global_
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: b5_segformer,b5_deeplabv3plus,r101_segformer,r101_deeplabv3plus
      regime: uda,oracle
      seed: 0,1,2

# For the report: each row's label and, by experiment, the paper's mIoU.
sweep:
  name: swap
  title: Encoder and decoder swapped
  rows:
    b5_segformer: {label: MiT-B5 + SegFormer, gta2cs: {uda: 58.2, oracle: 76.4}}
    b5_deeplabv3plus: {label: MiT-B5 + DeepLabV3+, gta2cs: {uda: 56.8, oracle: 75.5}}
    r101_segformer: {label: R101 + SegFormer, gta2cs: {uda: 50.9, oracle: 71.3}}
    r101_deeplabv3plus: {label: R101 + DeepLabV3+, gta2cs: {uda: 53.7, oracle: 75.6}}
