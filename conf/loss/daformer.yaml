self_training:
  momentum: 0.999 # the teacher's α
  threshold: 0.968 # τ
  ignored_rows: ${data.ignored_rows}
  flip: false
  policy: paper # or aligned, confident, class_balanced, prototypes
class_mix: true # or box
augmentation: {jitter: 0.8, brightness: 0.2, gain: 0.2, saturation: 0.2, hue: 0.2, blur: 0.5}
dice:
  weight: 0.0 # also in the baselines
feature_distance:
  weight: 0.005 # λ_FD
  classes: things # or all
  ratio: 0.75
distillation:
  weight: 0.0
masked_consistency:
  weight: 0.0
  block: 64
  ratio: 0.7
