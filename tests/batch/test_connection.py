"""Judges and Ray's one connection, on a stand-in for Ray."""

import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

import pytest

import kernvet as kv


@pytest.fixture
def ray(monkeypatch):
    ray = MagicMock(__spec__=ModuleSpec("ray", None), connected=False)
    ray.is_initialized = lambda: ray.connected
    ray.init.side_effect = lambda **options: setattr(ray, "connected", True)
    ray.shutdown.side_effect = lambda: setattr(ray, "connected", False)
    ray.exceptions.GetTimeoutError, ray.exceptions.RayError = TimeoutError, ChildProcessError
    ray.get.return_value = None
    ray.cluster_resources.return_value = {"GPU": 1}
    monkeypatch.setitem(sys.modules, "ray", ray)
    return ray


def test_the_last_judge_ends_the_connection_and_never_one_of_the_users(ray):
    first, second = kv.Judge(ray="head:1"), kv.Judge(ray="head:1")
    first.close()
    assert ray.connected
    second.close()
    assert not ray.connected
    ray.init()
    for judge in (first, second, kv.Judge(ray="head:1")):
        judge.close()
    assert ray.connected


def test_no_call_reaches_a_ray_that_was_shut_down_since_it_would_start_a_cluster(ray):
    with kv.Judge(ray="head:1") as judge:
        ray.shutdown()
        with pytest.raises(kv.BadInput, match="connection to Ray was shut down"):
            judge.check("problem", "candidate")
    assert not ray.kill.called and not ray.remote().options().remote().judge.remote.called
