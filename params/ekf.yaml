# ekf.launch.py. It gives the same frames to all three nodes, from its arguments or from params_file.

/**/ekf_gate:
  ros__parameters:
    two_d_mode: true          # keep the same as the filter's
    new_view_distance: 2.0    # metres, and
    new_view_angle: 45.0      # degrees, after which a fix counts as independent of the last
    max_sigma: 10.0           # metres: a less certain position, such as a terrain map's, is not used

/**/ekf_map:
  ros__parameters:
    frequency: 30.0
    two_d_mode: true
    publish_tf: true            # map→odom: no other node may publish it
    disabled_at_startup: true   # the gate enables it at the first fix; otherwise it reports the map's origin
    smooth_lagged_data: true    # a pose is always late: go back to its stamp and replay the odometry since
    history_length: 3.0
    sensor_timeout: 0.5

    # Each list: x y z, roll pitch yaw, their six velocities, three accelerations.
    odom0: odom
    odom0_queue_size: 50
    odom0_config: [false, false, false, false, false, false,
                   true,  true,  false, false, false, true,
                   false, false, false]

    # No rejection threshold: the gate rejects outliers, and a threshold here would also reject the recovery.
    pose0: reloc/gated_pose
    pose0_config: [true,  true,  true,  true,  true,  true,
                   false, false, false, false, false, false,
                   false, false, false]

    # Variance per second. The first six must cover odometry's drift: here 14 cm and 1.8° in 10 s.
    # The velocities' are large, so that the filter follows odometry at once after a reset has zeroed them.
    process_noise_covariance: [0.002, 0.002, 0.002, 0.0001, 0.0001, 0.0001,
                               0.5,   0.5,   0.5,   0.5,    0.5,    0.5,
                               0.01,  0.01,  0.01]
    initial_estimate_covariance: [1.0e+6, 1.0e+6, 1.0e+6, 10.0, 10.0, 10.0,
                                  1.0,    1.0,    1.0,    1.0,  1.0,  1.0,
                                  0.01,   0.01,   0.01]
