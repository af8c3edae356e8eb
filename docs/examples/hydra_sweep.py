"""A sweep with Hydra and submitit. hydra_sweep.yaml has the job's options."""

import os

import hydra
from omegaconf import DictConfig


@hydra.main(version_base=None, config_path=".", config_name="hydra_sweep")  # type: ignore[untyped-decorator]
def main(config: DictConfig) -> None:
    print(f"rate {config.rate}: rank {os.environ['RANK']} of {os.environ['WORLD_SIZE']}")


if __name__ == "__main__":
    main()
