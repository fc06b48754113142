/**/initializer:
  ros__parameters:
    consumers: [amcl, slam_toolbox, rtabmap]  # wait for one of these nodes, not for rviz or a recorder; * matches any
    two_d_mode: true
    max_sigma: 0.25           # metres: slam_toolbox ignores the covariance and searches only 0.5 m
    min_position_sigma: 0.1   # metres, and
    min_angle_sigma: 5.0      # degrees: AMCL's particles must cover the offset between its map and the camera's
    lost_distance: 1.0        # SLAM is lost once it is this many metres
    lost_angle: 20.0          # or degrees off
    lost_after: 1.0           # for this many seconds
