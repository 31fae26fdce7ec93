import torch
from task import input_t, output_t


def generate_input(rows: int, cols: int, seed: int) -> input_t:
    generator = torch.Generator(device="cuda").manual_seed(seed)
    return torch.randn(rows, cols, device="cuda", generator=generator), torch.empty(rows, device="cuda")


def ref_kernel(data: input_t) -> output_t:
    matrix, lengths = data
    return lengths.copy_(matrix.square().sum(1).sqrt())
