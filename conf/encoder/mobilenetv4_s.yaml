name: mobilenetv4_conv_small.e2400_r224_in1k
weights: pretrained
drop_path: null
patch: null
