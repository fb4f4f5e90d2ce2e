defaults: [dinov2, _self_]

steps: 4000
rate: 4.0e-5
decoder_factor: 50.0
warmup: 15
frozen_blocks: 4
