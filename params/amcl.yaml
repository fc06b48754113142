# amcl.launch.py. What is not named keeps Nav2's default: put your robot's tuning in params_file.

/**/initializer:
  ros__parameters:
    consumers: [amcl]

/**/amcl:
  ros__parameters:
    tf_broadcast: true        # map→odom
    set_initial_pose: false   # publish nothing until the camera has found the robot
