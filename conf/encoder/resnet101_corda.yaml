name: resnet101_corda
weights: weights/resnet101COCO-41f33a49.pth
drop_path: null
patch: null
