<?xml version="1.0"?>
<package format="3">
  <name>reloc_cli</name>
  <version>0.1.0</version>
  <description>The reloc command.</description>
  <maintainer email="reloc@example.invalid">The reloc maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-tqdm</exec_depend>
  <exec_depend>reloc_core</exec_depend>
  <exec_depend>reloc_mapping</exec_depend>
  <exec_depend>reloc_sim</exec_depend>
  <exec_depend>reloc_terrain</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
