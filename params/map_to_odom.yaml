# map_to_odom.launch.py, after relocalizer.yaml.
/**/relocalizer:
  ros__parameters:
    publish_map_to_odom: true  # no other node may publish it
