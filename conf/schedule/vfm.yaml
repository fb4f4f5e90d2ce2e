defaults: [paper, _self_]

rate: 1.4e-5
