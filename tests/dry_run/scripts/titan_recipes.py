"""torchtitan's debug models in several layouts: torchrun -m torchtitan.train --module titan_recipes --config NAME"""

from torchtitan.config.parallelism import ParallelismConfig
from torchtitan_recipes.tests.models.deepseek_v3 import deepseek_v3_debugmodel
from torchtitan_recipes.tests.models.llama3 import llama3_debugmodel


def tensor():
    return llama3_debugmodel(parallelism=ParallelismConfig(tensor_parallel_degree=2))


def pipeline():
    layout = ParallelismConfig(
        tensor_parallel_degree=2,
        pipeline_parallel_degree=2,
        pipeline_parallel_schedule="Interleaved1F1B",
        num_pp_microbatches=4,
    )
    return llama3_debugmodel(parallelism=layout)


def experts():
    return deepseek_v3_debugmodel(parallelism=ParallelismConfig(expert_parallel_degree=4), attn_backend="flex")
