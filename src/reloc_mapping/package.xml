<?xml version="1.0"?>
<package format="3">
  <name>reloc_mapping</name>
  <version>0.1.0</version>
  <description>Captures in, maps out.</description>
  <maintainer email="reloc@example.invalid">The reloc maintainers</maintainer>
  <license>Apache-2.0</license>

  <!-- From pip, with pyproject.toml: av, huggingface_hub, lzfse, onnx, onnx_ir, onnxruntime, onnxscript, open3d, pycolmap, rosbags,
       ray, safetensors, torch, trimesh. -->
  <exec_depend>python3-lz4</exec_depend>
  <exec_depend>python3-matplotlib</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-pil</exec_depend>
  <exec_depend>python3-pyproj</exec_depend>
  <exec_depend>python3-scipy</exec_depend>
  <exec_depend>python3-tqdm</exec_depend>
  <exec_depend>python3-yaml</exec_depend>
  <exec_depend>reloc_core</exec_depend>
  <exec_depend>reloc_sim</exec_depend>
  <exec_depend>reloc_terrain</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
