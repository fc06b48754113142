<?xml version="1.0"?>
<package format="3">
  <name>reloc_terrain</name>
  <version>0.1.0</version>
  <description>Locating a photo in an elevation model, by its skyline and ridges.</description>
  <maintainer email="reloc@example.invalid">The reloc maintainers</maintainer>
  <license>Apache-2.0</license>

  <!-- From pip, with pyproject.toml: affine, onnx, onnx_ir, onnxruntime, rasterio, torch. -->
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-pil</exec_depend>
  <exec_depend>python3-pyproj</exec_depend>
  <exec_depend>python3-scipy</exec_depend>
  <exec_depend>python3-tqdm</exec_depend>
  <exec_depend>reloc_core</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
