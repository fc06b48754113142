<?xml version="1.0"?>
<package format="3">
  <name>reloc_core</name>
  <version>0.1.0</version>
  <description>Poses, cameras, the map file and the localizer. No ROS and no torch.</description>
  <maintainer email="reloc@example.invalid">The reloc maintainers</maintainer>
  <license>Apache-2.0</license>

  <!-- From pip, with pyproject.toml: av, charset_normalizer, onnxruntime, pi_heif, rosbags, threadpoolctl. -->
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-pil</exec_depend>
  <exec_depend>python3-pyproj</exec_depend>
  <exec_depend>python3-scipy</exec_depend>
  <exec_depend>python3-yaml</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
