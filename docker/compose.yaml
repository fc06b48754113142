# The robot in the atrium: docker compose -f docker/compose.yaml up atrium
# With rviz, on an X display: RVIZ=true docker compose -f docker/compose.yaml up atrium
services:
  atrium:
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: full
      args:
        DISTRO: ${DISTRO:-lyrical}
    image: reloc:full
    command: ros2 launch reloc_node atrium.launch.py renderer:=${RENDERER:-embedded} rviz:=${RVIZ:-false}
    environment:
      - DISPLAY
    volumes:
      - out:/reloc/out # keeps the map between runs
      - /tmp/.X11-unix:/tmp/.X11-unix:ro
    shm_size: 1gb # Fast DDS passes images through shared memory
    init: true
    stop_signal: SIGINT

volumes:
  out:
