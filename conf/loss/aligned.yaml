# Self-training that protects rare classes.
defaults: [daformer, _self_]

self_training: {momentum: 0.99, policy: aligned}
dice: {weight: 1.0}
