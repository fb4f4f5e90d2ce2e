name: mit_b0
weights: pretrained
drop_path: null
patch: null
