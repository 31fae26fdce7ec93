import triton
import triton.language as tl
from task import input_t, output_t


@triton.jit
def row_length(matrix, lengths, cols, row_stride, col_stride, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(matrix + row * row_stride + columns * col_stride, mask=columns < cols, other=0.0)
    tl.store(lengths + row, tl.sqrt(tl.sum(values * values)))


def custom_kernel(data: input_t) -> output_t:
    matrix, lengths = data
    rows, cols = matrix.shape
    row_length[(rows,)](matrix, lengths, cols, *matrix.stride(), BLOCK=triton.next_power_of_2(cols))
    return lengths
