"""Starts Ray, and runs a batch on it from a file system that its actors cannot see. `test_ray.py` runs this.

Ray asks cloud metadata addresses about its machine as it starts, so it is started only where there is no network.
"""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

HIDDEN = 'mount -t tmpfs none hidden && cp -r tree hidden/ && cd hidden && exec "$@"'


def start():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray must not be started on a network"
    assert Path("~/ray_bootstrap_config.yaml").expanduser().read_text() == "{}"
    import ray
    from ray._private.node import Node

    Node.start_api_server = lambda *args, **kwargs: None
    sizes = {"num_cpus": 0, "num_gpus": 2, "object_store_memory": 80 * 2**20, "_temp_dir": os.environ["RAY_FOLDER"]}
    started = ray.init(
        address="local", include_dashboard=False, _node_ip_address="127.0.0.1", resources={"TPU": 0}, **sizes
    )
    return ray, started.address_info["gcs_address"]


def kill_the_actor_of(worker):
    """Which is among the processes that `start` started."""
    ours = psutil.Process().children(recursive=True)
    next(parent for parent in worker.parents() if parent in ours and parent.cmdline()[0].startswith("ray::")).kill()


def main(*words):
    sys.stdout = sys.stderr  # so that only the batch prints there
    ray, address = start()
    try:
        command = [sys.executable, "-m", "kernvet", "batch", "--ray", address, *words]
        with subprocess.Popen(["unshare", "--mount", "sh", "-c", HIDDEN, "sh", *command]) as batch:
            while batch.poll() is None and not ((stalled := Path("stalled")).exists() and stalled.read_text()):
                time.sleep(0.05)
            if batch.poll() is None:
                kill_the_actor_of(psutil.Process(int(stalled.read_text())))
        left = [p.cmdline() for p in psutil.process_iter() if any("kernvet." in word for word in p.cmdline())]
        assert not left, left
    finally:
        ray.shutdown()
    sys.exit(batch.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
