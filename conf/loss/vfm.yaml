# VFM-UDA: MIC and a mirrored teacher, without the feature distance.
defaults: [mic, _self_]

self_training: {flip: true}
feature_distance: {weight: 0.0}
