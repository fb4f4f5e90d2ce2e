root: data # holds the public data sets side by side

classes: null # names in the order of their ids, or: cityscapes, synthia, camvid, loveda; null reads them from polygons
things: null # classes for the feature distance
colours: null # {name: [r, g, b]}: reads colour masks, and colours the pictures
values: null # {mask value, r-g-b, transparent or other: class name, id or ignore}
threshold: null # for soft masks of two classes: values from this on are the second
rename: null # for polygons: {label or other: class name or ignore}
background: null # for polygons: the class, or ignore, of what no shape covers
mask_orientation: null # upright or stored: how masks lie on images that have an EXIF rotation
pages: null # images or bands: what the pages of a TIFF are, where the files leave it open
bands: null # indices of the bands to use; null for all
value_range: null # [black, white] of 16-bit and float images; null measures it

resize: null # [long side, short side] to scale images to; public sets have their own
scale: 1.0 # multiplies every resize
crop: null # null suits it to the images, up to 512
crop_range: null # [least, most] side of a suited crop, which then follows the source's images alone
magnify: false # shrink images whose objects overflow a crop, and enlarge those that do not fill one
match_scale: false # find the scale at which the target's objects look as large as the source's
holdout_megapixels: null # the most that is held out of the source to be scored, where there is no val
tile: null # larger images are predicted in windows; null is twice the crop
overlap: null # null is an eighth of the tile
batch_size: 2 # per rank and domain
augment: [] # albumentations transforms, such as [HorizontalFlip, RandomRotate90]
zoom: 0.0 # crops are enlarged or shrunk by up to this many octaves
symmetries: false # flip and turn crops, as far as the places of the source's classes allow
max_class_share: null # redraw a source crop while one class covers this much
ignored_rows: [0, 0] # Crop PL: top and bottom rows of a target crop without pseudo-labels

workers: null # null is up to 8 beside a GPU, and none on a CPU
cache_gb: 100 # limit of the disk cache of decoded images; 0 turns it off

rcs:
  enabled: true
  temperature: 0.1
  min_pixels: null
  crop_ratio: 0.5
  uniform_share: 0.5
  aim: true
  rare_below: 1.0 # classes with a larger share of the pixels are not sought out

# Folders (images, masks) or a public set (dataset, split). Lists give several sets.
source: &set
  images: null # a folder, a zip or one file
  masks: null # mask images, or an export of COCO, LabelMe, YOLO or Label Studio
  maps: null # {name: DIR} of further maps that a method needs
  depth: null # for method=corda: a folder of 16-bit PNG, TIFF, .npy or .mat files
  depth_kind: null # distance (the default) or disparity
  depth_unit: null # metres for a distance of 1; null scales the set's median to 20 metres
  dataset: null
  split: null
  name: null
  match: null # a glob pattern for the images' relative paths
  values: null
  threshold: null
  rename: null
  background: null
  mask_orientation: null
  pages: null
  resize: null
  weight: null
target:
  <<: *set
  margins: null # [top, bottom, left, right] of the resized image without pseudo-labels
labelled_target:
  <<: *set
  weight: 0.33 # against 1 for the source: a quarter of the labelled crops
val:
  <<: *set
