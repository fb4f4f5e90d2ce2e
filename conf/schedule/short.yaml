defaults: [paper, _self_]

steps: 1000
rate: 5.0e-4
warmup: 50
