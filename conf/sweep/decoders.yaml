# @package _global_
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: full_segformer,full_segformer_256,full_upernet,full_upernet_256,full_daformer_isa,full_daformer_context_f4,full_daformer_no_dsc,full_daformer
      regime: uda,oracle
      seed: 0,1,2

# For the report: each row's label and, by experiment, the paper's mIoU.
sweep:
  name: decoders
  title: Decoders
  rows:
    full_segformer: {label: SegFormer 768, gta2cs: {uda: 67.0, oracle: 76.8}}
    full_segformer_256: {label: SegFormer 256, gta2cs: {uda: 67.1, oracle: 76.5}}
    full_upernet: {label: UperNet 512, gta2cs: {uda: 67.4, oracle: 78.0}}
    full_upernet_256: {label: UperNet 256, gta2cs: {uda: 66.7, oracle: 77.4}}
    full_daformer_isa: {label: ISA fusion, gta2cs: {uda: 66.3, oracle: 76.3}}
    full_daformer_context_f4: {label: context only at F4, gta2cs: {uda: 67.0, oracle: 76.6}}
    full_daformer_no_dsc: {label: DAFormer without DSC, gta2cs: {uda: 67.0, oracle: 76.7}}
    full_daformer: {label: DAFormer, gta2cs: {uda: 68.3, oracle: 77.6}}
