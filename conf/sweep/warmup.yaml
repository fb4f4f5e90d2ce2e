# @package _global_
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: r101_deeplabv2_cold,r101_deeplabv2,b5_segformer_cold,b5_segformer
      regime: uda,oracle
      seed: 0,1,2

# For the report: each row's label and, by experiment, the paper's mIoU.
sweep:
  name: warmup
  title: Learning rate warm-up
  rows:
    r101_deeplabv2_cold: {label: R101 + DeepLabV2 without warm-up, gta2cs: {uda: 49.1, oracle: 67.4}}
    r101_deeplabv2: {label: R101 + DeepLabV2, gta2cs: {uda: 54.2, oracle: 72.1}}
    b5_segformer_cold: {label: MiT-B5 + SegFormer without warm-up, gta2cs: {uda: 51.8, oracle: 72.9}}
    b5_segformer: {label: MiT-B5 + SegFormer, gta2cs: {uda: 58.2, oracle: 76.4}}
