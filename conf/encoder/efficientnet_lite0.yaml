name: efficientnet_lite0.ra_in1k
weights: pretrained
drop_path: null
patch: null
