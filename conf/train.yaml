defaults:
  - command
  - _self_
  - data: base
  - encoder: mit_b5
  - decoder: daformer
  - loss: daformer
  - schedule: paper
  - trainer: default
  - logger: local
  - experiment: null
  - preset: null
  - row: null
  - regime: uda
  - sweep: null
  - optional user: settings # the content of `file`

name: null # set by the experiment
method: daformer # or mic, staged, supervised, cbst, proda, corda, or a plugin's; its settings are in `loss`
safeguard: false # deliver the source-trained stage's model if adaptation seems to have harmed
seed: 0
run_dir: null # runs/<name>/<overrides>; for a sweep, the folder of its runs
file: null # a YAML file of further settings
init: null # a checkpoint to start from; its network replaces `encoder`, `decoder` and `hrda`
teacher: null # a trained model to learn from, in place of `method`; see preset=edge
group: null # set by a sweep
row: null
sweep: null

teaching:
  flip: false # the teacher averages over a mirrored view
  scales: [1.0] # and over these scales
  labelled_share: 0.125 # it labels at most this share of as many pixels as the run's target crops have
  soft_weight: 1.0
  temperature: 1.0

hrda:
  detail: null # the side of HRDA's detail window

checkpoint:
  every: 1000

hydra:
  sweep:
    dir: ${sweep_folder:${run_dir},${name},${oc.select:sweep.name,null}}
    subdir: .
  callbacks:
    sweep:
      _target_: daformer_pl.app.sweep.SweepCallback
  help:
    template: |
      Train:        python -m daformer_pl.train experiment=NAME [GROUP=OPTION …] [key=value …]
      Sweep:        python -m daformer_pl.train -m experiment=NAME seed=0,1,2
      Check data:   python -m daformer_pl.check (the same overrides)
      The same command continues an interrupted run.

      == Groups ==
      $APP_CONFIG_GROUPS
      == Settings ==
      $CONFIG
