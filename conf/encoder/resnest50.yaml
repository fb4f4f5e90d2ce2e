name: resnest50
weights: pretrained
drop_path: null
patch: null
