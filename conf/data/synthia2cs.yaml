defaults: [gta2cs, _self_]

classes: synthia
source: {dataset: synthia}
