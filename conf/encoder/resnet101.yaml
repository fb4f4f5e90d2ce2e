name: resnet101
weights: pretrained
drop_path: null
patch: null
