name: resnet101_proda
weights: pretrained
drop_path: null
patch: null
