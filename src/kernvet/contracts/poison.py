"""What a worker puts in memory that a candidate has not written yet, so that it can be recognised in an output."""

NAN_BYTE = 0xFF  # NaN in every floating format that has one; -1 or the maximum as an integer
FINITE_BYTE = 0x4B  # finite in every format: shows what max, min and comparisons hide of a NaN
JUNK_WORD = 0x7FEDBEEF  # a float32 NaN with a payload of its own; 16-bit elements alternate 0xbeef and 0x7fed
