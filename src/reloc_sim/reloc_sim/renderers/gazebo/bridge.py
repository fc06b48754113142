"""Runs under Gazebo's Python, which has the bindings but not reloc. Receives poses and sends frames on a socket.

With no argument it only checks that the bindings import.
"""

import socket
import struct
import sys
import threading
from typing import Any

POSE_STRUCT = struct.Struct("7d")  # x y z, then the quaternion's x y z w
TOPICS = ("/camera/image", "/camera/depth_image")
SET_POSE_TIMEOUT_MS = 3_600_000  # effectively unlimited: the parent process enforces the timeout


def import_bindings() -> tuple[Any, Any, Any, Any, Any]:
    """Deferred, because reloc's Python, which may lack the bindings, imports POSE_STRUCT from this module."""
    from gz.msgs.boolean_pb2 import Boolean
    from gz.msgs.image_pb2 import Image
    from gz.msgs.pose_v_pb2 import Pose_V
    from gz.msgs.world_control_pb2 import WorldControl
    from gz.transport import Node

    return Node, Boolean, Image, Pose_V, WorldControl


class PausedWorld:
    """A running world can publish a frame of the previous pose, so it stays paused and frames are matched by step."""

    def __init__(self) -> None:
        node_class, self.reply_type, image_type, self.poses_type, self.control_type = import_bindings()
        self.node, self.step_count = node_class(), 0
        self.frames: dict[str, Any] = {}
        self.frame_condition = threading.Condition()
        while not self.call_service("control", self.control_type(pause=True), 1000):
            pass
        for topic in TOPICS:
            self.node.subscribe(image_type, topic, lambda frame, topic=topic: self.store_frame(topic, frame))
        # The sensor is not yet initialized during the first steps.
        while not self.step_world(min_step=0, timeout_seconds=0.3):
            pass
        self.step_world(min_step=self.step_count + 1)

    def render(self, x: float, y: float, z: float, *quaternion: float) -> bytes:
        request = self.poses_type()
        request.pose.add(name="camera", position={"x": x, "y": y, "z": z}, orientation=dict(zip("xyzw", quaternion)))
        if not self.call_service("set_pose_vector/blocking", request, SET_POSE_TIMEOUT_MS):
            sys.exit("Gazebo did not move the camera")
        self.step_world(min_step=self.step_count + 1)
        return b"".join(self.frames[topic].data for topic in TOPICS)

    def step_world(self, min_step: int, timeout_seconds: float | None = None) -> bool:
        """Advance one step, and wait for color and depth frames of `min_step` or later. Return False on timeout."""
        self.step_count += 1
        # The frame confirms the step, so the service's reply needs only a short timeout.
        self.call_service("control", self.control_type(pause=True, multi_step=1), 200)
        with self.frame_condition:
            return self.frame_condition.wait_for(
                lambda: min(map(self.get_frame_step, TOPICS)) >= min_step, timeout_seconds
            )

    def get_frame_step(self, topic: str) -> int:
        """The step (1 ms each) of the latest frame on `topic`, or -1 if there is none."""
        if topic not in self.frames:
            return -1
        stamp = self.frames[topic].header.stamp
        return round(stamp.sec * 1e3 + stamp.nsec / 1e6)

    def store_frame(self, topic: str, frame: Any) -> None:
        with self.frame_condition:
            self.frames[topic] = frame
            self.frame_condition.notify()

    def call_service(self, service: str, request: Any, timeout_ms: int) -> bool:
        has_replied, reply = self.node.request(
            f"/world/reloc/{service}", request, type(request), self.reply_type, timeout_ms
        )
        return has_replied and reply.data


def serve_requests(connection: socket.socket) -> None:
    world = PausedWorld()
    connection.sendall(b"\0")
    while pose_bytes := connection.recv(POSE_STRUCT.size, socket.MSG_WAITALL):
        connection.sendall(world.render(*POSE_STRUCT.unpack(pose_bytes)))


if __name__ == "__main__":
    if sys.argv[1:]:
        serve_requests(socket.socket(fileno=int(sys.argv[1])))
    else:
        import_bindings()
