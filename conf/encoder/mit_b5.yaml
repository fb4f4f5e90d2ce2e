name: mit_b5
weights: pretrained
drop_path: null
patch: null
