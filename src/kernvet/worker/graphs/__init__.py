"""Captures a candidate's calls as graphs and replays them: CUDA's own graphs, or an emulation of them."""

from kernvet.worker.graphs.replaying import Graphs

__all__ = ["Graphs"]
