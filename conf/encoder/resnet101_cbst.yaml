name: resnet101_cbst
weights: pretrained
drop_path: null
patch: null
