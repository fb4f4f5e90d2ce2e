# At twice the resolution, as HRDA and VFM-UDA use it.
defaults: [gta2cs, _self_]

scale: 2.0
crop: 1024
tile: 1024
overlap: 512
ignored_rows: [0, 0]
rcs: {crop_ratio: 2.0}
target:
  margins: [30, 240, 30, 30]
