name: resnest200
weights: pretrained
drop_path: null
patch: null
