name: mit_b0
weights: null
drop_path: null
patch: null
