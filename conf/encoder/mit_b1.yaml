name: mit_b1
weights: pretrained
drop_path: null
patch: null
