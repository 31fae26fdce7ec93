import os
from unittest.mock import patch

import torch
from torch.utils import cpp_extension

from kernvet.backends.census import Architecture, Census
from kernvet.core.options import Options
from kernvet.judge.session import Session
from kernvet.pytest_plugin import items
from kernvet.worker import ahead


def test_xdists_workers_go_round_the_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setattr(Session, "start", lambda session: None)
    monkeypatch.setattr(Session, "count", lambda session: Census(2, "cuda:4"))
    sessions = [items._session(Options(device="cuda"), {"workerid": f"gw{n}", "workercount": 3}) for n in range(3)]
    assert [session._server.settings["CUDA_VISIBLE_DEVICES"] for session in sessions] == ["4", "6", "4"]


def test_a_build_ahead_learns_rocms_architecture():
    with patch.dict(os.environ), patch.dict(vars(torch.cuda)):
        os.environ.pop("PYTORCH_ROCM_ARCH", None)
        ahead._hide_gpu(Architecture((9, 4), "gfx942:sramecc+:xnack-"))
        assert "--offload-arch=gfx942" in cpp_extension._get_rocm_arch_flags()
