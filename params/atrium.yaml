# atrium.launch.py. It runs no SLAM, so whoever listens on initialpose gets the pose.
/**/initializer:
  ros__parameters:
    consumers: ["*"]
