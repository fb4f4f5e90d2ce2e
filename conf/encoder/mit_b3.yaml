name: mit_b3
weights: pretrained
drop_path: null
patch: null
