<?xml version="1.0"?>
<package format="3">
  <name>reloc_node</name>
  <version>0.1.0</version>
  <description>ROS 2 nodes that tell a robot where it is from one camera image.</description>
  <maintainer email="reloc@example.invalid">The reloc maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>bond</exec_depend>
  <exec_depend>builtin_interfaces</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>lifecycle_msgs</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>python3-matplotlib</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-scipy</exec_depend>
  <exec_depend>python3-yaml</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>reloc_cli</exec_depend>
  <exec_depend>reloc_core</exec_depend>
  <exec_depend>reloc_mapping</exec_depend>
  <exec_depend>reloc_msgs</exec_depend>
  <exec_depend>reloc_sim</exec_depend>
  <exec_depend>reloc_terrain</exec_depend>
  <exec_depend>robot_localization</exec_depend>
  <exec_depend>rosgraph_msgs</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
