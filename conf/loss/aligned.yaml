# Self-training that protects rare classes.
defaults: [daformer, _self_]

self_training: {policy: aligned}
dice: {weight: 1.0}
