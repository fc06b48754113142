"""The exports of iOS scanning apps: ARKit poses in meters, with LiDAR depth."""
