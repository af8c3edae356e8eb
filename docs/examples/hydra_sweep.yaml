defaults:
  - override hydra/launcher: submitit_slurm
  - _self_

rate: 0.1

hydra:
  launcher:
    nodes: 2
    gpus_per_node: 2
    tasks_per_node: 2
    additional_parameters:
      dl-framework: torch
