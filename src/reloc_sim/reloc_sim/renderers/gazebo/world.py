"""The SDF world: the mesh with no lights, and a movable RGB-D camera."""

from dataclasses import replace
from pathlib import Path

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.mesh import Mesh
from reloc_sim.io.mesh_file import save_glb

FAR_PLANE_DIAGONALS = 30

WORLD_TEMPLATE = """<?xml version="1.0"?>
<sdf version="1.10">
  <world name="reloc">
    <physics name="step" type="ignored"><max_step_size>0.001</max_step_size></physics>
    <gravity>0 0 0</gravity>
    <plugin filename="gz-sim-physics-system" name="gz::sim::systems::Physics"/>
    <plugin filename="gz-sim-user-commands-system" name="gz::sim::systems::UserCommands"/>
    <plugin filename="gz-sim-sensors-system" name="gz::sim::systems::Sensors">
      <render_engine>ogre2</render_engine>
    </plugin>
    <scene><ambient>0 0 0 1</ambient><background>0 0 0 1</background><shadows>false</shadows></scene>
    <model name="place">
      <static>true</static>
      <link name="link">
        <visual name="mesh">
          <cast_shadows>false</cast_shadows>
          <geometry><mesh><uri>mesh.glb</uri></mesh></geometry>
        </visual>
      </link>
    </model>
    <model name="camera">
      <static>true</static>
      <link name="link">
        <sensor name="rgbd" type="rgbd_camera">
          <topic>camera</topic>
          <always_on>true</always_on>
          <update_rate>1000</update_rate>
          <camera>
            <image><width>{camera.width}</width><height>{camera.height}</height></image>
            <clip><near>{near}</near><far>{far}</far></clip>
            <lens>
              <intrinsics><fx>{camera.fx}</fx><fy>{camera.fy}</fy><cx>{cx}</cx><cy>{cy}</cy><s>0</s></intrinsics>
            </lens>
          </camera>
        </sensor>
      </link>
    </model>
  </world>
</sdf>
"""


def write_world(output_directory: Path, mesh: Mesh, camera: Camera) -> Path:
    """Write mesh.glb and world.sdf. The world's origin is the mesh's center, since Gazebo renders in float32."""
    save_glb(replace(mesh, vertices=mesh.vertices - mesh.center), output_directory / "mesh.glb")
    cx, cy = camera.cx + 0.5, camera.cy + 0.5  # Gazebo puts the first pixel's center at 0.5
    world_path = output_directory / "world.sdf"
    world_path.write_text(
        WORLD_TEMPLATE.format(
            camera=camera, cx=cx, cy=cy, near=mesh.near_plane, far=FAR_PLANE_DIAGONALS * mesh.diagonal
        )
    )
    return world_path
