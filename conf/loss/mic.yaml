defaults: [daformer, _self_]

masked_consistency: {weight: 1.0}
