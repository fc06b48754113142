"""Finding where a map no longer matches its scene, from a recording with no true poses."""
