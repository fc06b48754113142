# rtabmap.launch.py. What is not named keeps RTAB-Map's default: put your robot's tuning in params_file.

/**/initializer:
  ros__parameters:
    consumers: [rtabmap]

/**/rtabmap:
  ros__parameters:
    publish_tf: true    # map→odom
    subscribe_depth: true
    approx_sync: true
    # The library's own parameters are strings. These two select localization mode.
    Mem/IncrementalMemory: "false"
    Mem/InitWMWithAllNodes: "true"
