# @package _global_
defaults: [gta2cs_corda, _self_]

loss:
  tasks: {initial: branch}
  initial_share: 0.0
