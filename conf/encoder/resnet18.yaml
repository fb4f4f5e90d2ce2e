name: resnet18.a1_in1k
weights: pretrained
drop_path: null
patch: null
