defaults: [paper, _self_]

steps: 900
rate: 1.0e-4
decoder_factor: 20.0
warmup: 50
layer_decay: 0.75
