# What became of one image.

std_msgs/Header header  # the image's stamp and frame
bool ok                 # whether it gave a pose
string source           # if so, the stage that found it: regressor, retrieval, refined, matched, tracked or skyline
string reason           # if not, why, as a fixed name such as not_in_map
string detail           # and what to do about it, as a sentence
uint32 inliers          # how many map points support the pose
float64 locate_ms       # from decoded pixels to the result
float64 latency_ms      # from the image's arrival in the node to this message
string map              # if ok, the path of the map that gave the pose
string map_frame        # and the frame of that map
