# Whether the relocalizer is localized. Latched, and published when localized, map or reason changes.

std_msgs/Header header  # the time of the change, and the frame of map
bool localized          # whether a pose in this map was published in the last 3 s
string map              # the path of the loaded map file; empty when none is loaded.
                        # Of several maps, that of the last pose; empty until there is one
string reason           # if not localized, the cause, as a fixed name such as not_in_map or no_images
string detail           # and the fix, as a sentence
