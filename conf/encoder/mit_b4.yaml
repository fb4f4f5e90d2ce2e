name: mit_b4
weights: pretrained
drop_path: null
patch: null
