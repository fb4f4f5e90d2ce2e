name: mit_b2
weights: pretrained
drop_path: null
patch: null
