"""One node of a Ray cluster, on loopback alone and calling nobody.

`ray_node.py PORT GPUS` joins the head on PORT, or is the head if $NODE says so.
"""

import os
import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

from attncore.jobs.ray.connect import loopback_only

port, gpus = map(int, sys.argv[1:])
head = os.environ["NODE"] == "head"
role = {"gcs_server_port": port} if head else {"gcs_address": f"127.0.0.1:{port}"}
with loopback_only():
    settings = RayParams(
        node_ip_address="127.0.0.1",
        num_cpus=1,
        num_gpus=gpus,
        resources={"TPU": 0},
        object_store_memory=10**8,
        include_dashboard=False,
        include_log_monitor=False,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
        no_monitor=True,
        **role,
    )
    Node(settings, head=head)
    print("node is up", flush=True)
    signal.pause()
