"""TRL's DPO under FSDP2, with a reference model: dpo.py MODEL_FOLDER"""

import sys

import datasets
import trl

pairs = datasets.Dataset.from_list([{"prompt": " a" * 100, "chosen": " a" * 300, "rejected": " a" * 200}] * 64)
settings = trl.DPOConfig("output", per_device_train_batch_size=1, fsdp=True, fsdp_config={"version": 2}, max_steps=5)
trl.DPOTrainer(sys.argv[1], args=settings, train_dataset=pairs).train()
