# docs/node.md describes each parameter. These are the defaults.
/**/relocalizer:
  ros__parameters:
    # map: /path/to/place.reloc, or a list with one for each floor. map_frame is then a list too.
    # base_frame: base_link
    method: cascade
    map_frame: map
    odom_frame: odom
    check_mount: true
    cameras: [image]
    mask: ""
    rectified: auto
    reliable: auto
    track: true
    use_prior: true
    max_rate: 0.0
    publish_map_to_odom: false
    two_d_mode: true
    refused_directory: ""
    max_refused_megabytes: 100.0
    max_repeats: 10
    datum_sigma: 5.0
    autostart: true
