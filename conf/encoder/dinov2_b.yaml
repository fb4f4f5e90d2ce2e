name: vit_base_patch14_dinov2.lvd142m
weights: pretrained
drop_path: null
patch: null # input pixels per patch; under 14 enlarges the image
blocks: null # keep only the first so many
