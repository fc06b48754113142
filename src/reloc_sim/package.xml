<?xml version="1.0"?>
<package format="3">
  <name>reloc_sim</name>
  <version>0.1.0</version>
  <description>Renderers, view sampling, the atrium and the simulated robot.</description>
  <maintainer email="reloc@example.invalid">The reloc maintainers</maintainer>
  <license>Apache-2.0</license>

  <!-- From pip, with pyproject.toml: moderngl, trimesh. From Gazebo, for its own Python: gz. -->
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-pil</exec_depend>
  <exec_depend>python3-scipy</exec_depend>
  <exec_depend>python3-yaml</exec_depend>
  <exec_depend>reloc_core</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
