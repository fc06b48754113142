# slam_toolbox.launch.py. What is not named keeps slam_toolbox's default: put your robot's tuning in params_file.

/**/initializer:
  ros__parameters:
    consumers: [slam_toolbox]

/**/slam_toolbox:
  ros__parameters:
    mode: localization
    transform_publish_period: 0.02    # map→odom
    map_start_pose: [0.0, 0.0, 0.0]   # it needs one to load the graph, and believes it until initialpose arrives
    scan_buffer_size: 3
    loop_match_minimum_chain_size: 3  # at most the buffer's size
    scan_topic: scan                  # its defaults are absolute names, which ignore the namespace
    map_name: map
