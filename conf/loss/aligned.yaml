# Self-training that keeps rare classes from shrinking (Dice) and from spreading (alignment).
defaults: [daformer, _self_]

self_training: {policy: aligned}
dice: {weight: 1.0}
