"""What a visit knows of each storage."""

import torch

from kernvet.backends.blanks import Blanks, Content


def test_freed_memory_keeps_no_state_for_its_next_owner():
    with Blanks("cpu") as blanks:
        unwritten = torch.empty(8)
        address = unwritten.data_ptr()
        assert blanks.at(address).content is Content.UNWRITTEN
        del unwritten
        assert blanks.at(address).content is Content.OWN
